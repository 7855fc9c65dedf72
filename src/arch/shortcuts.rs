//! What it takes to do without a call, or without a jump through a table.

use crate::ir::{Condition, Snippet};

pub trait Shortcuts {
    /// Whether all of `code` runs straight on, and neither uses nor changes the stack pointer.
    fn ignores_stack(&self, code: &[u8]) -> bool;

    /// Whether `code` starts with a return that does nothing else.
    fn is_plain_return(&self, code: &[u8]) -> bool;

    /// An instruction that does nothing and is no padding, to stand for a call that only returns.
    fn placeholder(&self) -> &'static [u8];

    /// A call of what the indirect jump in `code` leads to, with its operand in the same place. `None` if that depends
    /// on the stack pointer.
    fn call_for_jump(&self, code: &[u8]) -> Option<Vec<u8>>;

    /// `code` runs from a table's load to its jump. If it does nothing else, gives what stands before it to test for
    /// the entry `number`.
    fn test_index(&self, code: &[u8], entry_size: u64, number: usize) -> Option<IndexTest>;
}

pub struct IndexTest {
    pub comparison: Snippet,
    pub equal: Condition,
    /// Whether the flags that it changes would have reached the cases.
    pub changes_flags: bool,
}
