//! What a sample's registers and stack show of the way that the program was about to take: its observed branches.
//!
//! They decide the next branch or two, as most samples land just after the load that a branch waits for. Where they
//! no longer do, the walk goes on in the caller, whose registers the unwind tables recover from the stack.

use rayon::prelude::*;
use rbolt_profile::cpu::counts::Snapshot;
use rustc_hash::FxHashMap;

use super::records::Transfer;
use crate::arch::Step;
use crate::base::bytes::number;
use crate::elf::Binary;
use crate::lift::Program;
use crate::unwind::Frame;

/// How many instructions are followed from one sample.
const STEP_LIMIT: usize = 200;
/// Snapshots are sorted by address, so neighbours need the same unwind rows.
const CHUNK_SIZE: usize = 2048;

/// The file that was sampled, which is the program or an optimized copy of it.
pub struct Walker<'w, F> {
    pub program: &'w Program<'w>,
    pub binary: &'w Binary<'w>,
    /// Turns the file's addresses into the program's.
    pub origin: F,
    pub is_copy: bool,
}

impl<F: Fn(u64) -> u64 + Sync> Walker<'_, F> {
    /// Each with a count of 1. `address_of` turns a snapshot's position into an address of the file.
    pub fn observed_branches(
        &self,
        snapshots: &[Snapshot],
        address_of: impl Fn(u64) -> Option<u64> + Sync,
    ) -> Vec<Transfer> {
        let of_chunk = |snapshots: &[Snapshot]| {
            let (mut frames, mut all) = (FxHashMap::default(), Vec::new());
            for snapshot in snapshots {
                let mut seen = Vec::new();
                address_of(snapshot.at)
                    .and_then(|start| self.walk(snapshot, start, &mut frames, &mut seen));
                // The rounds of a loop are not independent evidence.
                seen.sort_unstable();
                seen.dedup();
                all.extend(
                    seen.into_iter()
                        .map(|(from, to)| Transfer { from, to, count: 1 }),
                );
            }
            all
        };
        snapshots
            .par_chunks(CHUNK_SIZE)
            .flat_map_iter(of_chunk)
            .collect()
    }

    /// What the process's memory held. It is loaded `shift` above the file's addresses.
    fn memory(&self, snapshot: &Snapshot, shift: u64, address: u64, size: usize) -> Option<u64> {
        let depth = usize::try_from(address.wrapping_sub(snapshot.stack_pointer())).ok()?;
        if let Some(bytes) = snapshot.stack.get(depth..) {
            return bytes.get(..size).map(number);
        }
        let address = address.wrapping_sub(shift);
        let bytes = self.binary.read(address, size as u64)?;
        if self.binary.is_read_only(address) {
            return Some(number(bytes));
        }
        let callee = (size == 8 && !self.is_copy).then(|| self.program.constant_callee(address));
        Some(callee??.wrapping_add(shift))
    }

    /// The program's address for code in one of its functions.
    fn own(&self, address: u64) -> Option<u64> {
        Some((self.origin)(address)).filter(|&origin| self.program.function_at(origin).is_some())
    }

    /// Adds to `seen` the sources and targets of what control passes, until the state says no more.
    fn walk(
        &self,
        snapshot: &Snapshot,
        start: u64,
        frames: &mut FxHashMap<u64, Option<Frame>>,
        seen: &mut Vec<(u64, u64)>,
    ) -> Option<()> {
        let (program, shift) = (self.program, snapshot.address.wrapping_sub(start));
        let memory = |address, size| self.memory(snapshot, shift, address, size);
        let mut machine = program.arch.emulator(snapshot, &memory)?;
        let own = |address: u64| self.own(address.wrapping_sub(shift));
        // The innermost function that was under way at the sample and still is, and how many calls we are below it.
        let mut callee = program.function_at(own(machine.address())?)?;
        let mut depth = 0u32;
        for _ in 0..STEP_LIMIT {
            let (address, from) = (
                machine.address().wrapping_sub(shift),
                own(machine.address())?,
            );
            let code = self.binary.cursor(address)?.rest();
            match machine.step(code) {
                Step::Next | Step::Jump if own(machine.address()).is_some() => continue,
                Step::Choice if let Some(to) = own(machine.address()) => {
                    // A copy's branches are not one for one the original's.
                    seen.extend((!self.is_copy).then_some((from, to)));
                    continue;
                }
                Step::Call(target) => {
                    let target = target.map(|target| {
                        let stub = target.wrapping_sub(shift);
                        match self.is_copy {
                            true => target,
                            false => program.past_linkage_table(stub).wrapping_add(shift),
                        }
                    });
                    match target.zip(target.and_then(own)) {
                        Some((target, to)) => {
                            seen.push((from, to));
                            machine.enter(target);
                            depth += 1;
                        }
                        None => machine.skip_call(),
                    }
                    continue;
                }
                Step::Return => machine.return_now()?,
                _ => {
                    let frame = frames.entry(from).or_insert_with(|| program.frame_at(from));
                    machine.unwind(frame.as_ref()?)?;
                }
            }
            match depth.checked_sub(1) {
                Some(less) => depth = less,
                None => {
                    let site = own(machine.address().wrapping_sub(1))?;
                    seen.push((site, program.entry(callee)));
                    callee = program.function_at(site)?;
                }
            }
        }
        Some(())
    }
}
