//! A table's lookup as the copy has it.
//!
//! Narrow entries can't span a split, and the load has no displacement. So the clone has 32-bit distances, and the copy
//! takes its address anew. Afterwards every register is as in the input, but for the one with the target:
//!
//! ```text
//! ldrh w0, [x1, w2, uxtw #1]     adrp x0, clone; add x0, x0, :lo12:clone; ldrsw x0, [x0, w2, uxtw #2]
//! adr  x1, base                  adrp x1, base;  add x1, x1, :lo12:base
//! add  x0, x1, w0, sxth #2       add  x0, x1, x0
//! ```
//!
//! Guards work in a register that the lookup is about to overwrite, or else in one that they push.

use smallvec::SmallVec;

use super::AArch64;
use super::abi::{BORROWED, ZERO};
use super::dispatch::Lookup;
use super::make::{self, PUSHED};
use super::registers::{bit, members};
use super::word::{PAGE_SIZE, SIZE, Word};
use crate::arch::{CloneRequest, Encode, Filling, Replacement, TableLoad, Window};
use crate::ir::{Condition, Field, Flow, Instruction, Leftover, Register, Snippet};

/// Below this, a table at a fixed address leaves its cases' copies within the reach of a 32-bit entry.
const LOW_ADDRESSES: u64 = 1 << 30;
/// A clone that so many loads read, as an interpreter's is, starts a page. That saves each of them the `add`.
const MANY_READERS: usize = 16;
/// `ldrsw` with a scaled index.
const LOAD_DISTANCE: u32 = 0xb8a0_1800;
/// The bits of a load that say how its index is extended.
const EXTENSION: u32 = 0xe000;

impl Lookup {
    /// The registers that it reads before it writes them.
    fn inputs(&self) -> u32 {
        bit(self.load.rn())
            | bit(self.load.rm())
            | self.addend.filter(|_| !self.sets_addend).map_or(0, bit)
    }

    fn outputs(&self) -> u32 {
        bit(self.load.rd())
            | bit(self.target)
            | self.addend.filter(|_| self.sets_addend).map_or(0, bit)
    }

    /// Whether the old entry stays in a register, so that the copy must load it too.
    fn keeps_entry(&self) -> bool {
        self.load.rd() != self.target
    }
}

pub fn window(
    words: &[Word],
    instructions: &[Instruction],
    lookup: &Lookup,
    load: &TableLoad,
    base: Option<u64>,
    jump: usize,
) -> Option<Window> {
    let ignores_target = |index: usize| {
        let uses = words[index].uses();
        matches!(instructions[index].flow, Flow::Next | Flow::Padding)
            && (uses.reads | uses.writes) & bit(lookup.target) == 0
    };
    let can_load_again = lookup.outputs() & (bit(lookup.load.rn()) | bit(lookup.load.rm())) == 0;
    // A jump that authenticates its target would refuse the copy's.
    let is_plain = words[jump].is(0xffff_fc1f, 0xd61f_0000);
    let can_borrow = BORROWED
        .into_iter()
        .any(|it| (lookup.inputs() | lookup.outputs()) & bit(it) == 0);
    if !is_plain
        || !can_borrow
        || !(load.instruction + lookup.length..jump).all(ignores_target)
        || (lookup.keeps_entry() && !can_load_again)
    {
        return None;
    }
    let addend = lookup.addend.filter(|_| !lookup.sets_addend).zip(base);
    let mut expects: SmallVec<_> = [(lookup.load.rn(), load.table)]
        .into_iter()
        .chain(addend)
        .map(|(register, value)| (Register(register), value))
        .collect();
    expects.dedup();
    Some(Window {
        expects,
        leftovers: [(Register(lookup.target), Leftover::Case)]
            .into_iter()
            .collect(),
        overwrites_flags: false,
        may_borrow: true,
    })
}

struct Writer {
    code: Vec<(Snippet, Filling)>,
    /// The register that is on the stack.
    borrowed: Option<u8>,
}

impl Writer {
    fn put(&mut self, snippet: Snippet, filling: Filling) {
        let depth = self.borrowed.map_or(0, |_| PUSHED);
        self.code.push((snippet.at_depth(depth), filling));
    }

    fn put_plain(&mut self, words: &[u32]) {
        self.put(make::plain(words), Filling::Clone);
    }

    /// One of the `free` registers; or else one that is not `used`, which it pushes.
    fn take(&mut self, free: u32, used: u32) -> u8 {
        members(free).next().or(self.borrowed).unwrap_or_else(|| {
            let register = BORROWED.into_iter().find(|&it| used & bit(it) == 0);
            let register = register.expect("`window` has seen to one");
            self.put_plain(&[make::push(register, ZERO)]);
            *self.borrowed.insert(register)
        })
    }

    fn give_back(&mut self) {
        if let Some(register) = self.borrowed {
            self.put_plain(&[make::pop(register, ZERO)]);
            self.borrowed = None;
        }
    }

    fn leave_unless(&mut self, condition: Condition) {
        let borrowed = self.borrowed;
        let skipped = SIZE as i32 * (2 + i32::from(borrowed.is_some()));
        self.put_plain(&[make::branch(condition, skipped)]);
        self.give_back();
        self.put(AArch64.jump(), Filling::OldLoad);
        self.borrowed = borrowed;
    }
}

pub fn replacement(lookup: &Lookup, request: &CloneRequest) -> Replacement {
    let (load, table, used) = (
        lookup.load,
        request.load.table,
        lookup.inputs() | lookup.outputs(),
    );
    let (entry, index, free) = (load.rd(), load.rm(), lookup.outputs() & !lookup.inputs());
    let mut writer = Writer {
        code: Vec::new(),
        borrowed: None,
    };
    for &(register, address) in request.guards {
        let scratch = writer.take(free, used);
        let fixed = request.has_fixed_address.then_some(address);
        let difference = make::difference(scratch, register.0, fixed);
        writer.put(difference, Filling::Address(address));
        writer.leave_unless(make::if_zero(scratch));
    }
    if let Some(count) = request.count {
        // The top bit is set in `index - count`, and not in `index`, just if the index is within the table.
        let (scratch, is_wide) = (writer.take(free, used), load.has(13));
        let (high, low) = (count as i32 >> 12 << 12, count as i32 % (1 << 12));
        let mut words = vec![make::add(scratch, index, -low)];
        words.extend((high != 0).then(|| make::add(scratch, scratch, -high)));
        words.push(make::with(make::AND_NOT, scratch, scratch, index));
        writer.put_plain(&words);
        writer.leave_unless(make::if_set(scratch, if is_wide { 63 } else { 31 }));
    }

    let early = bit(entry) | lookup.addend.filter(|_| lookup.sets_addend).map_or(0, bit);
    let scratch = writer.take(early & !bit(index), used);
    let wide_load = make::with(LOAD_DISTANCE | load.0 & EXTENSION, entry, scratch, index);
    let (code, alignment) = match request.readers >= MANY_READERS {
        true => (
            make::starting_with(Field::Page, &[make::page(scratch), wide_load]),
            PAGE_SIZE,
        ),
        false => (make::with_address(scratch, &[wide_load]), 4),
    };
    writer.put(code, Filling::Clone);
    let (addend, base) = match (lookup.addend, request.base) {
        (Some(addend), Some(base)) => {
            if lookup.sets_addend {
                writer.put(make::with_address(addend, &[]), Filling::Address(base));
            }
            (Some(addend), Some(base))
        }
        _ if !request.is_relocated && table < LOW_ADDRESSES => (None, None),
        _ if entry != load.rn() => (Some(load.rn()), Some(table)),
        _ => {
            let addend = writer.take(0, used);
            writer.put(
                make::starting_with(Field::Page, &[make::page(addend)]),
                Filling::Address(table),
            );
            (Some(addend), Some(table - table % PAGE_SIZE))
        }
    };
    if let Some(addend) = addend {
        writer.put_plain(&[make::with(make::ADD, lookup.target, addend, entry)]);
    }
    if lookup.keeps_entry() {
        writer.put_plain(&[load.0]);
    }
    writer.give_back();
    Replacement {
        code: writer.code,
        length: lookup.length,
        register_value: 0,
        base,
        entry_size: 4,
        alignment,
    }
}
