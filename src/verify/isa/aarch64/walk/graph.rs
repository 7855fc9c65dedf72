//! What the paths through a copy prove of the registers at a table's load.
//!
//! Both proofs go backward from the load. For the base, every path must come to an `adrp` or `adr` that, with what is
//! added to it on the way, gives the address. For the index, the only path must come to a mask, or to a comparison whose
//! branch it passed on the right side.

use rustc_hash::FxHashSet;

use crate::verify::image::Image;
use crate::verify::isa::Flow;
use crate::verify::isa::aarch64::decode::{Instruction, SP};
use crate::verify::walk::{Paths, Source};

/// How far before a load its index may be checked.
const CHECK_REACH: usize = 128;
/// A loop that adds to the base would make claims without end.
const CLAIM_LIMIT: usize = 1 << 22;

/// Something to prove of a register before a node: that it equals `value`, is below it, or is a copy of the register
/// with that number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Claim {
    pub node: u64,
    pub register: usize,
    pub value: u64,
}

#[derive(Default)]
pub struct Graph {
    pub paths: Paths,
    /// The nodes that only join paths.
    pub meetings: FxHashSet<u64>,
    /// The equalities that are known, or now being proved.
    constants: FxHashSet<Claim>,
}

fn runs_other_code(instruction: Instruction) -> bool {
    matches!(instruction.outline().flow, Flow::Call | Flow::Other)
}

impl Graph {
    /// Whether the register equals the value on every path. After a failure the graph proves nothing more.
    pub fn is_equal(&mut self, old: &Image, claim: Claim) -> bool {
        let mut open = vec![claim];
        while let Some(
            claim @ Claim {
                register, value, ..
            },
        ) = open.pop()
        {
            if register == SP || self.constants.len() == CLAIM_LIMIT {
                return false;
            } else if !self.constants.insert(claim) {
                continue;
            }
            for source @ Source { node, .. } in self.paths.sources(claim.node) {
                let (register, value) = match Instruction::read(old, node) {
                    _ if source == Source::OUTSIDE => return false,
                    _ if self.meetings.contains(&node) => (register, value),
                    it if runs_other_code(it) => return false,
                    it if !it.effects().changes(register) => (register, value),
                    it if it.page().or(it.near_address()) == Some(value) => continue,
                    it if it.is_move() => (it.other(), value),
                    it if let Some(addend) = it.addend() => (it.from(), value.wrapping_sub(addend)),
                    _ => return false,
                };
                open.push(Claim {
                    node,
                    register,
                    value,
                });
            }
        }
        true
    }

    fn only_source(&self, node: u64) -> Option<Source> {
        (self.paths.only_source(node))
            .filter(|&it| it != Source::OUTSIDE && !self.meetings.contains(&it.node))
    }

    /// Whether the only path to the node copies the one register to the other, and then changes neither.
    pub fn is_copy(&self, old: &Image, claim: Claim) -> bool {
        let pair = [claim.register, claim.value as usize];
        let sources =
            std::iter::successors(self.only_source(claim.node), |it| self.only_source(it.node));
        (sources.take(CHECK_REACH))
            .map(|it| Instruction::read(old, it.node))
            .find(|&it| runs_other_code(it) || pair.iter().any(|&own| it.effects().changes(own)))
            .is_some_and(|it| it.is_move() && [it.to(), it.other()] == pair)
    }

    /// Whether the register is below the value, by what the only path to the node does.
    pub fn is_below(
        &self,
        old: &Image,
        Claim {
            mut node,
            mut register,
            value: count,
        }: Claim,
    ) -> bool {
        // A branch was passed that means "lower" (0) or "lower or the same" (1), and its comparison has not been yet.
        let mut slack = None;
        for _ in 0..CHECK_REACH {
            let Some(source) = self.only_source(node) else {
                break;
            };
            node = source.node;
            let (instruction, effects) = (
                Instruction::read(old, node),
                Instruction::read(old, node).effects(),
            );
            if runs_other_code(instruction) {
                break;
            } else if instruction.matches(0xff00_0010, 0x5400_0000) {
                slack = slack.or(
                    match instruction.field(3, 0) ^ u32::from(!source.is_taken) {
                        3 => Some(0),
                        9 => Some(1),
                        _ => None,
                    },
                );
            } else if effects.may_set_flags
                && let Some(slack) = slack.take()
                && instruction.field(30, 23) == 0b11100010
                && instruction.from() == register
                && !effects.changes(register)
                && instruction.number() + slack <= count
            {
                return true;
            } else if effects.changes(register) {
                match narrowing(instruction) {
                    Some((_, bits)) if 1 << bits <= count => return true,
                    Some((Some(from), _)) => register = from,
                    _ => break,
                }
            }
        }
        false
    }
}

/// For an instruction that writes the index: the register whose low half that is no greater than, and how many bits it
/// has at most.
fn narrowing(it: Instruction) -> Option<(Option<usize>, u32)> {
    const ANY: u32 = 63;
    let (low, high) = (it.field(21, 16), it.field(15, 10));
    let has_whole_elements = it.field(22, 22) == it.field(31, 31);
    Some(match it.field(30, 23) {
        // `mov` of either width, and `sxtw`.
        _ if it.matches(0x7fe0_ffe0, 0x2a00_03e0) => (Some(it.other()), ANY),
        _ if it.matches(0xffff_fc00, 0x9340_7c00) => (Some(it.from()), ANY),
        // `and` with low bits; `ubfx` and `lsr`; `ldrb`.
        0b00100100 if has_whole_elements && low == 0 && high < 32 => (Some(it.from()), high + 1),
        0b10100110 if low <= high => ((low == 0).then(|| it.from()), ANY.min(high + 1 - low)),
        _ if it.matches(0xfec0_0000, 0x3840_0000) && it.effects().overwrites == 1 << it.to() => {
            (None, 8)
        }
        _ => return None,
    })
}
