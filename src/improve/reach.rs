//! Whether a branch reaches from the old code to the new, which only an attempt shows.
//!
//! If it doesn't, the copies are [bridged](super::far). One that can't be is left alone, and then its callers need
//! bridges to it, so the attempts go on until no more are.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::far::bridge;
use crate::arch::FarJumps;
use crate::base::error::{Error, Result};
use crate::counts::select::Selection;
use crate::ir::{Block, BlockId, Cfg, FunctionId, Register};
use crate::lift::{Program, Reason, fit_far_patches};

/// Real programs take four at most.
const ATTEMPT_LIMIT: usize = 16;
/// The most that branches and padding add to a block, on average.
const BLOCK_OVERHEAD: u64 = 16;

#[derive(Default)]
pub struct Reach {
    /// `None` while the new code is taken to be near.
    far: Option<&'static dyn FarJumps>,
    left_alone: BTreeMap<FunctionId, Reason>,
    has_changed: bool,
}

impl Reach {
    /// Repeats `attempt` while it fails for something that the next one will allow for.
    pub fn settle<T>(mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let mut reach = Self::default();
        for _ in 1..ATTEMPT_LIMIT {
            match attempt(&mut reach) {
                Err(_) if std::mem::take(&mut reach.has_changed) => {}
                result => return result,
            }
        }
        attempt(&mut reach)
    }

    /// Saves the first attempt if data alone puts the new code out of reach.
    pub fn foresee(&mut self, program: &Program) {
        let sections = program.binary.loaded_sections().iter();
        let code_end = sections
            .filter(|it| it.is_code())
            .map(|it| it.addresses().end);
        let data_size = (program.binary.image().end).saturating_sub(code_end.max().unwrap_or(0));
        let far = program.arch.far_jumps();
        self.far = self.far.or(far.filter(|it| data_size >= it.branch_reach()));
    }

    /// Call when linking has found something out of reach.
    pub fn note_failure(&mut self, program: &Program) {
        if self.far.is_none() {
            self.far = program.arch.far_jumps();
            self.has_changed = self.far.is_some();
        }
    }

    pub fn far(&self) -> Option<&'static dyn FarJumps> {
        self.far
    }

    /// Why an earlier attempt left the function alone.
    pub fn reason(&self, function: FunctionId) -> Option<Reason> {
        self.left_alone.get(&function).copied()
    }

    /// Fails the attempt if it has left more `functions` alone than it knew of, or if the `sizes` of the others' copies
    /// put those out of each other's reach.
    pub fn leave_alone(
        &mut self,
        functions: impl IntoIterator<Item = (FunctionId, Reason)>,
        sizes: impl Iterator<Item = (FunctionId, u64)> + Clone,
    ) -> Result<()> {
        let Some(far) = self.far else {
            return Ok(());
        };
        let (known, limit) = (self.left_alone.len(), far.branch_reach() / 16 * 15);
        self.left_alone.extend(functions);
        if sizes.clone().map(|(_, size)| size).sum::<u64>() > limit {
            // The rest will grow, by their bridges to these.
            let mut total = 0;
            let excess = sizes.skip_while(|&(_, size)| {
                total += size;
                total <= limit / 8 * 7
            });
            (self.left_alone).extend(excess.map(|(function, _)| (function, Reason::OutOfReach)));
        }
        self.has_changed = self.left_alone.len() != known;
        match self.has_changed {
            true => Err(Error::unsupported(
                "too many of its functions are out of the reach of new code; allocate the largest static arrays at run time",
            )),
            false => Ok(()),
        }
    }

    /// Adds to `selection` the callees that no bridge could reach, takes out what can't be bridged, and readies the rest.
    pub fn restrict<'a>(&mut self, program: &'a Program<'a>, selection: &mut Selection<'a>) {
        self.foresee(program);
        let link_register = program.binary.abi.frames.return_column;
        if let Some(far) = self.far {
            selection.add_callees(program, |callee, is_tail_call| {
                let is_free = |it: Register| !is_tail_call || it.0 != link_register;
                match is_tail_call {
                    true => far.far_exit(program.binary, callee, &is_free).is_none(),
                    false => far.far_call(program.binary, callee, &is_free).is_none(),
                }
            });
            selection.leave_alone(|function| self.reason(function));
            (selection.cfgs.par_iter_mut()).for_each(|cfg| fit_far_patches(program, far, cfg));
        }
    }

    pub(super) fn bridge_all(
        &mut self,
        program: &Program,
        cfgs: &mut [Cfg],
        has_copy: impl Fn(u64) -> bool + Sync,
    ) -> Result<()> {
        let Some(far) = self.far else {
            return Ok(());
        };
        let fails = |cfg: &mut Cfg| {
            let bridged = bridge(program, far, cfg, &has_copy, BlockId::ENTRY);
            (bridged.is_none()).then_some((cfg.function, Reason::OutOfReach))
        };
        let failed: Vec<_> = cfgs.par_iter_mut().filter_map(fails).collect();
        let size = |block: &Block| u64::from(block.size()) + BLOCK_OVERHEAD;
        let sizes = (cfgs.iter()).map(|cfg| (cfg.function, cfg.blocks.iter().map(size).sum()));
        self.leave_alone(failed, sizes)
    }
}
