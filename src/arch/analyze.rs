//! Following values through instructions: to jump tables, to the next read of a register, and from a pointer's use.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::elf::Binary;
use crate::ir::{Instruction, Leftovers, Register, Snippet};

/// An answer that can't be had must be the cautious one: not dead, not plain, no table.
pub trait Analyze {
    fn new_body(&self) -> Box<dyn Body>;

    /// Whether every path from `address` overwrites `subject` before it reads it, in the callees too.
    fn is_dead(&self, binary: &Binary, subject: Subject, address: u64) -> bool;

    /// The same for many addresses. It walks the code that their paths share only once.
    fn dead_finder<'b>(
        &self,
        binary: &'b Binary<'b>,
        subject: Subject,
    ) -> Box<dyn FnMut(u64) -> bool + 'b>;

    fn pointer_tracer<'t>(&self, setting: TraceSetting<'t>) -> Box<dyn PointerTracer + 't>;

    /// Whether the instruction at `address` and the next make an indirect jump of a return.
    fn starts_jump_by_return(&self, binary: &Binary, address: u64) -> bool;

    /// Whether the memory operand of the instruction at `address` is always the same eight bytes.
    fn is_of_one_word(&self, binary: &Binary, address: u64) -> bool;

    /// Whether the instruction at `address` writes to memory other than the stack.
    fn is_store(&self, binary: &Binary, address: u64) -> bool;
}

/// One function's instructions in the instruction set's own form, kept only while it is being lifted. Methods know
/// them by their positions, and are handed the `instructions` that [`Body::append`] made.
pub trait Body {
    fn append(
        &mut self,
        code: &[u8],
        address: u64,
        absolute: &Range<u64>,
        instructions: &mut Vec<Instruction>,
    );

    /// Whether the instruction follows a call of `__morestack`. Where a function calls ordinary code, linkers erase its
    /// check of the stack's limit and leave only this.
    fn follows_call_for_more_stack(&self, index: usize) -> bool;

    /// What must come before the instruction in a copy, to keep a processor's erratum off. `is_in_line` says that the
    /// one before it in the input surely runs just before it there.
    fn spacer(&self, _index: usize, _is_in_line: bool) -> Option<Snippet> {
        None
    }

    /// What an instruction that is no call does to `register`.
    fn effect(&self, index: usize, register: Register) -> Effect;

    /// Whether any instruction widens a number as a jump table's entry would be.
    fn may_load_entry(&self) -> bool;

    /// A guess at what each indirect jump in a node of `order` does, ascending. The entry comes first in `order`, and
    /// the sooner each node follows its predecessors, the less work this is.
    fn dispatches(
        &self,
        instructions: &[Instruction],
        nodes: &[Node],
        order: &[u32],
        has_labels: bool,
    ) -> Vec<(usize, Dispatch)>;

    /// Proves how far the index of `load`, which is in `node`, can reach. `only_predecessor` knows the nodes that have
    /// one way in. Also gives the instructions at which no other path may join.
    fn bound(
        &self,
        instructions: &[Instruction],
        nodes: &[Node],
        load: &TableLoad,
        node: u32,
        only_predecessor: &dyn Fn(u32) -> Option<u32>,
    ) -> (Bound, Vec<usize>);

    /// `base` is what the entries are added to. `None` unless `jump` follows `load` in a known form.
    fn window(
        &self,
        instructions: &[Instruction],
        load: &TableLoad,
        base: Option<u64>,
        jump: usize,
    ) -> Option<Window>;

    /// Whether the [`Body::cloned_load`] of a relocated table adds to the base register, and so changes the flags.
    fn adds_to_base(&self, load: &TableLoad) -> bool;

    /// What the copy has in place of a load that has a [`Window`].
    fn cloned_load(&self, request: &CloneRequest) -> Option<Replacement>;
}

pub struct CloneRequest<'r> {
    pub load: &'r TableLoad,
    /// How many loads read this clone.
    pub readers: usize,
    /// Whether the file is always loaded at the same place.
    pub has_fixed_address: bool,
    /// What the old entries are added to.
    pub base: Option<u64>,
    /// The loader fills in such a table, but not its clone, which must therefore hold distances.
    pub is_relocated: bool,
    /// The registers to compare first, each with its address.
    pub guards: &'r [(Register, u64)],
    /// What the loader puts in the table's first entry, if the unwinder reads no register that a call may change.
    pub first_entry: Option<u64>,
    /// If the index must be compared too: how many entries the clone has.
    pub count: Option<u32>,
}

/// Code that reads a clone, and leaves for the old load where a guard fails.
pub struct Replacement {
    pub code: Vec<(Snippet, Filling)>,
    /// How many old instructions it stands for.
    pub length: usize,
    /// These four are as in [`Table`](crate::ir::Table).
    pub alignment: u64,
    pub register_value: u64,
    pub base: Option<u64>,
    pub entry_size: u64,
}

/// What goes in a snippet's blank, if it has one.
#[derive(Clone, Copy)]
pub enum Filling {
    Clone,
    Address(u64),
    OldLoad,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Keeps,
    /// To another register, plus a number.
    Copies(Register, u64),
    /// To an address, or a number that may be one.
    Sets(u64),
    Unknown,
}

/// A run of instructions in a function's graph; or, with none, a meeting point of indirect jumps.
#[derive(Default)]
pub struct Node {
    pub instructions: Range<usize>,
    pub successors: SmallVec<[u32; 2]>,
    /// Each instruction that may throw, ascending, with the node where it lands.
    pub landing_pads: Vec<(usize, u32)>,
}

/// An indexed load from a table at a known address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableLoad {
    pub instruction: usize,
    pub table: u64,
    /// What the register that locates the table holds; 0 if there is none.
    pub register_value: u64,
    pub base: Option<Register>,
    pub index: Register,
    /// How much the index register grows from one entry to the next.
    pub stride: u8,
    pub form: EntryForm,
}

/// How an entry holds a distance. It says nothing of a table of whole addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryForm {
    pub size: u8,
    pub is_signed: bool,
    /// How far it is shifted left.
    pub shift: u8,
}

impl EntryForm {
    pub const SIGNED_32: Self = Self {
        size: 4,
        is_signed: true,
        shift: 0,
    };

    /// `entry` has [`Self::size`] bytes.
    pub fn distance(self, entry: &[u8]) -> i64 {
        let bits = (entry.iter()).fold(0u64, |bits, &byte| bits >> 8 | u64::from(byte) << 56);
        let spare = 64 - 8 * u32::from(self.size);
        match self.is_signed {
            true => bits as i64 >> spare << self.shift,
            false => ((bits >> spare) as i64) << self.shift,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispatch {
    /// To `base` plus the distance in an entry, or without a base to a 64-bit entry.
    Table { load: TableLoad, base: Option<u64> },
    /// To an address that was stored somewhere: a function or a label.
    Pointer,
    /// To the result of arithmetic that we can't follow.
    Computed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// The code compares the index with this count, so the table is as long.
    Checked(u64),
    /// The index has too few bits to reach this count; the table may be shorter.
    Masked(u64),
    Unknown,
}

/// The instructions from a table's load to its jump.
pub struct Window {
    /// The addresses that registers must hold before the load.
    pub expects: SmallVec<[(Register, u64); 2]>,
    pub leftovers: Leftovers,
    /// Whether it overwrites the flags from before the load. It never reads any.
    pub overwrites_flags: bool,
    /// Whether its copy may push a register even without a guard of its base.
    pub may_borrow: bool,
}

/// What has been shown of the whole file. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Nothing,
    /// No code that a pointer can call reads the flags, so they only pass through an unknown callee.
    Entries,
    /// No code reads the flags that a call comes back with.
    Returns,
}

/// What may or may not be dead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Flags(Trust),
    /// The flags, as far as a function that starts here reads them itself.
    FlagsAtEntry,
    /// The same from a return address, up to the next one, which gets a search of its own.
    FlagsAtReturn,
    /// The flags, with all trust, and if they are dead at every label of the function between these addresses. A jump
    /// to one then ends a path.
    FlagsAtLabel(u64, u64),
    Register(Register),
}

#[derive(Clone, Copy)]
pub struct TraceSetting<'t> {
    pub binary: &'t Binary<'t>,
    /// By a callee's address or slot: how many of its first arguments it reads or writes the bytes at.
    pub inspectors: &'t FxHashMap<u64, usize>,
    /// Where the indirect jump at an address may lead.
    pub labels_for: &'t (dyn Fn(u64) -> Vec<u64> + Sync),
}

/// Finds what code does with a function's address once it has taken it.
pub trait PointerTracer {
    /// The instruction at `taker` has the address as its operand, or loads it from a word at a fixed place.
    fn operand(&mut self, taker: u64) -> Trace;

    /// The call that returns to `address` gives the address as its result.
    fn result(&mut self, address: u64) -> Trace;
}

#[derive(Default, PartialEq)]
pub struct Trace {
    pub handling: Handling,
    /// The words at fixed places that it is stored in.
    pub words: Vec<u64>,
    /// Whether the function that took it returns it.
    pub is_returned: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handling {
    /// It is copied, stored, called, or compared for equality.
    #[default]
    Plain,
    /// Another value is made from it.
    Computed,
    /// That may be an address further on in the function.
    Offset,
    /// Its order or its distance is asked for, as of the bound of a range.
    Measured,
    /// The bytes there are read or written.
    Read,
}
