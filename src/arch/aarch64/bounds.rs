//! Proves how far a table's index can reach, by going back from the load along the only path to it.

use super::registers::bit;
use super::word::Word;
use crate::arch::{Bound, Node, TableLoad};
use crate::ir::{Condition, Flow, Instruction};

/// The verifier's search goes further.
const REACH: usize = 64;
const LOWER: Condition = Condition(3);
const LOWER_OR_SAME: Condition = Condition(9);

/// What an instruction that writes the index says of it.
struct Definition {
    /// The register whose low half the index is no greater than.
    source: Option<u8>,
    /// What it is below in any case.
    limit: Option<u64>,
}

fn definition(word: Word) -> Definition {
    let (first, last) = (word.bits(16, 6), word.bits(10, 6));
    let (source, limit) = if word.is(0x7fe0_ffe0, 0x2a00_03e0) {
        (Some(word.rm()), None)
    } else if word.is(0xffff_fc00, 0x9340_7c00) {
        // `sxtw`
        (Some(word.rn()), None)
    } else if (word.is(0xffc0_0000, 0x1200_0000) || word.is(0xffc0_0000, 0x9240_0000))
        && first == 0
        && last < 32
    {
        // `and` with low bits.
        (Some(word.rn()), Some(2 << last))
    } else if word.is(0x7f80_0000, 0x5300_0000) && (first..first + 32).contains(&last) {
        // `ubfx` or `lsr`
        ((first == 0).then_some(word.rn()), Some(2 << (last - first)))
    } else {
        let is_byte = word
            .access()
            .is_some_and(|it| it.size == 1 && !word.has(23) && it.writeback.is_none());
        (None, is_byte.then_some(256))
    };
    Definition { source, limit }
}

/// Also gives the instructions at which no other path may join.
pub fn bound(
    words: &[Word],
    instructions: &[Instruction],
    nodes: &[Node],
    load: &TableLoad,
    mut node: u32,
    only_predecessor: &dyn Fn(u32) -> Option<u32>,
) -> (Bound, Vec<usize>) {
    let (mut index, mut register, mut crossed) = (load.instruction, load.index.0, Vec::new());
    // The least limit that a mask sets, and how many instructions its proof crosses.
    let mut masked: Option<(u64, usize)> = None;
    // After a branch that means "lower" (0) or "lower or the same" (1), until its comparison.
    let mut slack = None;
    while crossed.len() < REACH {
        crossed.push(index);
        if index == nodes[node as usize].instructions.start {
            let earlier =
                only_predecessor(node).filter(|&it| !nodes[it as usize].instructions.is_empty());
            let Some(earlier) = earlier else { break };
            let own = &nodes[node as usize].instructions;
            let is_taken = !instructions
                [nodes[earlier as usize].instructions.end.min(own.start)..own.start]
                .iter()
                .all(|it| it.flow == Flow::Padding)
                || nodes[earlier as usize].instructions.end > own.start;
            (node, index) = (earlier, nodes[earlier as usize].instructions.end);
            if let Flow::Branch(condition, _) = instructions[index - 1].flow {
                slack = slack.or(
                    match if is_taken {
                        condition
                    } else {
                        condition.inverse()
                    } {
                        LOWER => Some(0),
                        LOWER_OR_SAME => Some(1),
                        _ => None,
                    },
                );
            }
        }
        index -= 1;
        let word = words[index];
        let writes = word.uses().writes & bit(register) != 0;
        if matches!(
            instructions[index].flow,
            Flow::Call(_) | Flow::IndirectCall | Flow::SystemCall
        ) {
            break;
        } else if !word.keeps_flags()
            && let Some(slack) = slack.take()
            && word.is(0x7f80_0000, 0x7100_0000)
            && word.rn() == register
            && !writes
            && masked.is_none_or(|(limit, _)| word.constant() + slack <= limit)
        {
            return (Bound::Checked(word.constant() + slack), crossed);
        } else if writes {
            let Definition { source, limit } = definition(word);
            let tighter = limit.map(|limit| (limit, crossed.len()));
            masked = masked.into_iter().chain(tighter).min();
            let Some(source) = source else { break };
            register = source;
        }
    }
    crossed.truncate(masked.map_or(0, |(_, count)| count));
    (
        masked.map_or(Bound::Unknown, |(limit, _)| Bound::Masked(limit)),
        crossed,
    )
}
