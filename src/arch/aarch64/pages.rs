//! Finds the addresses that code makes in two steps.
//!
//! `adrp` gives a page, and an `add`, a load or a store gives the offset in it. Compilers hoist the first out of loops,
//! share it and spill it, so we follow each page forward, through registers and stack slots, to all of its partners.
//!
//! A copy needs none of this, since its `adrp` gives the same page. It shows what the program refers to.

use rustc_hash::FxHashSet;

use super::abi::{FIRST_KEPT, FRAME_POINTER, SP};
use super::registers::bit;
use super::word::{PAGE_SIZE, SIZE, Word};
use crate::ir::Flow;

/// How many steps each instruction pays for, past the first branch of a path.
const WORK_PER_WORD: usize = 128;
/// How far a whole address is followed, in a straight line, to the accesses through it.
const ADDRESS_REACH: usize = 8;

/// An address, and the instruction that completes it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partner {
    pub index: usize,
    pub target: u64,
    pub is_access: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Register(u8),
    /// At an offset from the stack pointer or the frame pointer.
    Slot(u8, i32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path {
    index: usize,
    holder: Holder,
    page: u64,
}

struct Search<'s> {
    words: &'s [Word],
    address: u64,
    /// The instructions that direct branches lead to; and those that only an indirect jump can reach.
    is_target: Vec<bool>,
    cases: Vec<usize>,
    open: Vec<Path>,
    seen: FxHashSet<Path>,
    found: Vec<Partner>,
}

/// The page that the instruction at `address` gives. Linkers turn an `adrp` at a page's end into `adr`, for an erratum.
pub fn page_of(word: Word, address: u64) -> Option<u64> {
    let is_stand_in = word.is_adr() && address % PAGE_SIZE >= PAGE_SIZE - 2 * SIZE;
    (word.is_adrp() || is_stand_in)
        .then(|| word.named_address(address))?
        .filter(|page| page % PAGE_SIZE == 0)
}

/// Ascending. `words` stand at `address`.
pub fn partners(words: &[Word], address: u64) -> Vec<Partner> {
    let seed = |(index, &word): (usize, &Word)| {
        let page = page_of(word, address + SIZE * index as u64)?;
        Some(Path {
            index: index + 1,
            holder: Holder::Register(word.rd()),
            page,
        })
    };
    let seeds: Vec<_> = words.iter().enumerate().filter_map(seed).collect();
    if seeds.is_empty() {
        return Vec::new();
    }
    let mut search = Search {
        words,
        address,
        is_target: vec![false; words.len() + 1],
        cases: Vec::new(),
        open: Vec::new(),
        seen: FxHashSet::default(),
        found: Vec::new(),
    };
    search.find_targets();
    for seed in seeds {
        search.follow(seed);
    }
    let mut work = WORK_PER_WORD * words.len();
    while let Some(path) = search.open.pop().filter(|_| work != 0) {
        work = work.saturating_sub(search.follow(path));
    }
    search.found.sort_unstable();
    search.found.dedup();
    search.found
}

impl Search<'_> {
    fn flow(&self, index: usize) -> Flow {
        self.words[index].flow(self.address + SIZE * index as u64)
    }

    fn index_of(&self, target: u64) -> Option<usize> {
        usize::try_from(target.wrapping_sub(self.address) / SIZE)
            .ok()
            .filter(|&it| it < self.words.len())
    }

    fn find_targets(&mut self) {
        let mut is_cut_off = false;
        for index in 0..self.words.len() {
            let flow = self.flow(index);
            if let Flow::Jump(target) | Flow::Branch(_, target) = flow
                && let Some(target) = self.index_of(target)
            {
                self.is_target[target] = true;
            }
            self.cases.extend(is_cut_off.then_some(index));
            is_cut_off = matches!(
                flow,
                Flow::Jump(_) | Flow::IndirectJump | Flow::Return | Flow::Trap
            );
        }
        let is_reached = |&index: &usize| {
            let past_padding = (index..self.words.len())
                .find(|&it| self.is_target[it] || self.words[it].flow(0) != Flow::Padding);
            past_padding.is_none_or(|it| self.is_target[it])
        };
        self.cases = self
            .cases
            .iter()
            .copied()
            .filter(|it| !is_reached(it))
            .collect();
    }

    fn branch(&mut self, path: Path) {
        if self.seen.insert(path) {
            self.open.push(path);
        }
    }

    /// Goes to the end of the straight line, and gives the number of steps.
    fn follow(&mut self, start: Path) -> usize {
        let is_kept = !matches!(start.holder, Holder::Register(..FIRST_KEPT));
        for index in start.index..self.words.len() {
            let path = Path { index, ..start };
            let goes_on = self.step(path)
                && match self.flow(index) {
                    flow @ (Flow::Jump(target) | Flow::Branch(_, target)) => {
                        let next = (flow != Flow::Jump(target)).then_some(index + 1);
                        for index in self.index_of(target).into_iter().chain(next) {
                            self.branch(Path { index, ..path });
                        }
                        false
                    }
                    // All indirect jumps meet in a path at no instruction.
                    Flow::IndirectJump
                        if is_kept
                            && self.seen.insert(Path {
                                index: usize::MAX,
                                ..path
                            }) =>
                    {
                        self.open
                            .extend(self.cases.iter().map(|&index| Path { index, ..path }));
                        false
                    }
                    // GCC keeps any register across a call of a function that it knows. If a branch leads past the
                    // call too, that may well not return.
                    Flow::Call(_) | Flow::IndirectCall => {
                        is_kept
                            || (!matches!(path.holder, Holder::Register(0 | 1))
                                && !self.is_target[index + 1])
                    }
                    Flow::IndirectJump | Flow::Return | Flow::Trap | Flow::Invalid => false,
                    _ => true,
                };
            if !goes_on {
                return index + 1 - start.index;
            }
        }
        self.words.len() + 1 - start.index
    }

    /// Gives whether the holder still has the page afterwards.
    fn step(&mut self, path: Path) -> bool {
        let Path { index, page, .. } = path;
        let (word, next) = (self.words[index], |holder| Path {
            index: index + 1,
            holder,
            page,
        });
        let access = word.access();
        // The stack slots that it loads or stores whole, each with its register.
        let slots = (access.filter(|it| {
            matches!(it.base, SP | FRAME_POINTER) && it.size == 8 && it.writeback.is_none()
        }))
        .and_then(|it| Some((it, it.offset? as i32)))
        .into_iter()
        .flat_map(|(it, offset)| {
            [
                Some((it.first, offset)),
                it.second.map(|second| (second, offset + 8)),
            ]
        })
        .flatten()
        .map(|(register, offset)| (register, Holder::Slot(word.rn(), offset)));
        let is_store = access.is_some_and(|it| it.is_store);
        let Holder::Register(holder) = path.holder else {
            let mut own = slots.filter(|&(_, slot)| slot == path.holder);
            let Some((register, _)) = own.next() else {
                return true;
            };
            if !is_store {
                self.branch(next(Holder::Register(register)));
            }
            return !is_store;
        };
        let uses = word.uses();
        if uses.reads & bit(holder) != 0 {
            for (_, slot) in slots.filter(|&(register, _)| is_store && register == holder) {
                self.branch(next(slot));
            }
            match word.sum() {
                Some((from, offset @ 0..0x1000))
                    if from == holder && word.is(0xffc0_0000, 0x9100_0000) =>
                {
                    self.note_address(index, page + offset as u64)
                }
                Some((from, 0)) if from == holder => self.branch(next(Holder::Register(word.rd()))),
                _ if word.is_plain_access() => self.note_access(index, holder, page),
                _ => {}
            }
        }
        uses.replaces & bit(holder) == 0 && holder != SP
    }

    fn note_access(&mut self, index: usize, holder: u8, base: u64) {
        let offset = self.words[index]
            .access()
            .filter(|it| it.base == holder)
            .and_then(|it| it.offset);
        let target = offset.map(|offset| base.wrapping_add_signed(offset));
        self.found.extend(target.map(|target| Partner {
            index,
            target,
            is_access: true,
        }));
    }

    /// Statics are often reached at offsets from one address.
    fn note_address(&mut self, index: usize, target: u64) {
        self.found.push(Partner {
            index,
            target,
            is_access: false,
        });
        let holder = self.words[index].rd();
        for later in (index + 1..self.words.len()).take(ADDRESS_REACH) {
            if self.words[later]
                .access()
                .is_some_and(|it| it.offset >= Some(0))
            {
                self.note_access(later, holder, target);
            }
            if self.flow(later) != Flow::Next || self.words[later].uses().writes & bit(holder) != 0
            {
                break;
            }
        }
    }
}
