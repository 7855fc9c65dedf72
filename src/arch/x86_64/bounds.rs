//! Proves how many entries of a table an index can reach.
//!
//! ```text
//! cmp $7, %edi
//! ja default
//! mov %edi, %eax
//! movslq (%rdx,%rax,4), %rax      at most 8 entries
//! ```
//!
//! We walk back from the load along the only path that leads to it, following the index through moves, to a
//! comparison or a mask. Failing costs little: the load then gets a range check of its own.

use iced_x86::{ConditionCode, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::body::Function;
use super::dispatch::writes;
use super::named;
use crate::arch::{Bound, Node, TableLoad};
use crate::ir::Flow;

const STEP_LIMIT: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Register(Register),
    Memory {
        segment: Register,
        base: Register,
        index: Register,
        scale: u32,
        displacement: u64,
    },
}

/// Where an operand is, and its size in bytes.
fn place_of(raw: &Instruction, operand: u32) -> Option<(Place, usize)> {
    match raw.op_kind(operand) {
        OpKind::Register => {
            let register = raw.op_register(operand);
            let is_high_byte = matches!(
                register,
                Register::AH | Register::BH | Register::CH | Register::DH
            );
            (register.is_gpr() && !is_high_byte)
                .then(|| (Place::Register(register.full_register()), register.size()))
        }
        OpKind::Memory => {
            let place = Place::Memory {
                segment: raw.segment_prefix(),
                base: raw.memory_base(),
                index: raw.memory_index(),
                scale: raw.memory_index_scale(),
                displacement: raw.memory_displacement64(),
            };
            Some((place, raw.memory_size().size()))
        }
        _ => None,
    }
}

/// The second operand, as an unsigned number of `size` bytes.
fn immediate(raw: &Instruction, size: usize) -> Option<u64> {
    Some(raw.try_immediate(1).ok()? & (u64::MAX >> (64 - 8 * size)))
}

/// What is known of the index at some point before the load.
struct Search {
    /// The index is the low `width` bytes of `place`, zero-extended.
    place: Place,
    width: usize,
    /// A branch passed, whose comparison is still to be found: whether it lets equal values through.
    allows_equal: Option<bool>,
    /// A comparison found: how many low bytes it saw, and the count that it allows.
    check: Option<(usize, u64)>,
    mask: Option<u64>,
}

impl Search {
    /// Steps back over `raw`. `None` ends the search.
    fn step(&mut self, raw: &Instruction, factory: &mut InstructionInfoFactory) -> Option<()> {
        if raw.rflags_modified() != 0
            && let Some(allows_equal) = self.allows_equal.take()
            && raw.mnemonic() == Mnemonic::Cmp
            && let Some((place, size)) = place_of(raw, 0)
            && place == self.place
            && let Some(limit) = immediate(raw, size)
        {
            self.check
                .get_or_insert((size, limit.saturating_add(allows_equal.into())));
        }
        let info = factory.info(raw);
        let changes = |register: Register| {
            info.used_registers().iter().any(|used| {
                writes(used.access()) && used.register().full_register() == register.full_register()
            })
        };
        match self.place {
            Place::Memory { base, index, .. } => {
                let stores = info.used_memory().iter().any(|used| writes(used.access()));
                (!stores && !changes(base) && !changes(index)).then_some(())
            }
            Place::Register(register) if !changes(register) => Some(()),
            Place::Register(_) => {
                // A narrower write would keep the register's upper bits.
                let (_, size) =
                    place_of(raw, 0).filter(|&(place, size)| place == self.place && size >= 4)?;
                match raw.mnemonic() {
                    // Any bound that is of use leaves the sign bit clear.
                    Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsxd => {
                        let (source, size) = place_of(raw, 1)?;
                        (self.place, self.width) = (source, self.width.min(size));
                        Some(())
                    }
                    Mnemonic::And => {
                        self.mask = immediate(raw, size);
                        None
                    }
                    _ => None,
                }
            }
        }
    }

    fn bound(&self) -> Bound {
        let mask = self
            .mask
            .into_iter()
            .chain((self.width == 1).then_some(0xff))
            .min();
        match (self.check, mask) {
            // After a 32-bit check, set upper bits would make the original read 16 GiB past its table.
            (Some((size, count)), _) if size >= self.width.min(4) => Bound::Checked(count),
            (_, Some(mask)) => Bound::Masked(mask.saturating_add(1)),
            _ => Bound::Unknown,
        }
    }
}

impl Function<'_> {
    pub fn bound(
        &self,
        load: &TableLoad,
        nodes: &[Node],
        mut node: u32,
        only_predecessor: impl Fn(u32) -> Option<u32>,
    ) -> (Bound, Vec<usize>) {
        let (mut bound, mut crossed, mut needed) = (Bound::Unknown, Vec::new(), 0);
        if load.stride != 1 {
            return (bound, crossed);
        }
        let mut search = Search {
            place: Place::Register(named(load.index)),
            width: 8,
            allows_equal: None,
            check: None,
            mask: None,
        };
        let mut factory = InstructionInfoFactory::new();
        let mut position = load.instruction;
        for _ in 0..STEP_LIMIT {
            if position < nodes[node as usize].instructions.end {
                crossed.push(position);
            }
            if position == nodes[node as usize].instructions.start {
                let Some(previous) = only_predecessor(node) else {
                    break;
                };
                let Some(last) = nodes[previous as usize].instructions.clone().last() else {
                    break;
                };
                if matches!(self.instructions[last].flow, Flow::Branch(..)) {
                    // A branch's node lists the taken side first.
                    let [taken, _] = nodes[previous as usize].successors[..] else {
                        search.allows_equal = self.lone_edge_check(last, position);
                        (node, position) = (previous, last + 1);
                        continue;
                    };
                    search.allows_equal =
                        edge_check(self.raw[last].condition_code(), taken == node);
                }
                (node, position) = (previous, last + 1);
            }
            position -= 1;
            let is_call = matches!(
                self.instructions[position].flow,
                Flow::Call(_) | Flow::IndirectCall | Flow::SystemCall
            );
            let goes_on = !is_call && search.step(&self.raw[position], &mut factory).is_some();
            if search.bound() != bound {
                (bound, needed) = (search.bound(), crossed.len());
            }
            if !goes_on || matches!(bound, Bound::Checked(_)) {
                break;
            }
        }
        crossed.truncate(needed);
        (bound, crossed)
    }

    /// For a branch whose other side leaves the function, as to a default case that is a tail call.
    fn lone_edge_check(&self, branch: usize, arrival: usize) -> Option<bool> {
        let is_fall_through = arrival > branch
            && self.instructions[branch + 1..arrival]
                .iter()
                .all(|between| between.flow == Flow::Padding);
        edge_check(self.raw[branch].condition_code(), false).filter(|_| is_fall_through)
    }
}

/// If an edge means "below", or "below or equal": whether it is the latter.
fn edge_check(condition: ConditionCode, is_taken: bool) -> Option<bool> {
    match (condition, is_taken) {
        (ConditionCode::a, false) | (ConditionCode::be, true) => Some(true),
        (ConditionCode::ae, false) | (ConditionCode::b, true) => Some(false),
        _ => None,
    }
}
