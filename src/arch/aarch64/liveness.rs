//! Which registers hold nothing that later code may read.
//!
//! No calling convention is believed. A value is dead only if every path overwrites it before reading it, in the
//! callees too. A path that we lose sight of, at a return or an indirect branch, counts as a read.

use smallvec::SmallVec;

use super::word::{SIZE, Word};
use crate::elf::Binary;
use crate::ir::Flow;

/// A search gives up after this many instructions. The verifier's goes further.
const WORK_LIMIT: usize = 128;

/// Those of the set `wanted` that are dead before the instruction at `address`.
pub fn dead(binary: &Binary, wanted: u32, address: u64) -> u32 {
    search(binary, wanted, address, |_, _| true)
}

/// The same, for an address where there may be data. That takes longer.
pub fn dead_in_any_bytes(binary: &Binary, wanted: u32, address: u64) -> u32 {
    search(binary, wanted, address, |address, word| {
        binary.section_at(address).is_some_and(|it| it.is_code())
            && disarm64::decoder::decode(word.0).is_some()
    })
}

fn search(binary: &Binary, wanted: u32, address: u64, is_code: impl Fn(u64, Word) -> bool) -> u32 {
    // Each path has the registers that it has not yet overwritten. Those before `next` have been followed.
    let mut paths: SmallVec<[(u64, u32); 16]> = smallvec::smallvec![(address, wanted)];
    let (mut dead, mut work, mut next) = (wanted, WORK_LIMIT, 0);
    while let Some(&(mut address, mut pending)) = paths.get(next) {
        next += 1;
        while pending & dead != 0 {
            let word = Word::at(binary, address);
            if !is_code(address, word) {
                dead &= !pending;
            }
            let uses = word.uses();
            dead &= !(pending & uses.reads);
            pending &= !uses.replaces;
            work = work.saturating_sub(1);
            let ways = match word.flow(address) {
                _ if work == 0 => None,
                Flow::Next | Flow::Padding | Flow::BranchMark | Flow::ActiveMark => {
                    address += SIZE;
                    continue;
                }
                Flow::Jump(target) | Flow::Call(target) => Some([target, target]),
                Flow::Branch(_, target) => Some([address + SIZE, target]),
                _ => None,
            };
            if ways.is_none() {
                dead &= !pending;
            }
            for way in ways.into_iter().flatten() {
                if !paths
                    .iter()
                    .any(|&(known, covered)| known == way && pending & dead & !covered == 0)
                {
                    paths.push((way, pending));
                }
            }
            break;
        }
    }
    dead
}
