//! The rules of the analysis that the verifier proves for itself.
//!
//! In a debug build, `RBOLT_WITHOUT_RULE=TableBase` switches one off, so that a test can see the verifier catch the
//! result. A release build has no such switch.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// Flags that later code may read are kept.
    LiveFlags,
    /// Code that a pointer reaches may read the flags.
    FlagsAtEntries,
    /// So may code that a call returns to.
    FlagsAtReturns,
    /// A branch has the exception handler of its origin.
    BranchHandlers,
    /// So has a probe at a block's exit.
    ProbeHandlers,
    /// A probe's unwind rows follow its stack pointer.
    ProbeRows,
    /// They take the stack pointer back on the way to a landing pad.
    StackAtLandingPads,
    /// A probe borrows no register that its unwind row reads.
    UnwindersRegisters,
    /// Probes don't reach their counters through a register that the program uses.
    CounterBase,
    /// A register that added code needs is saved and restored.
    BorrowedRegister,
    /// A table's base is proved or guarded.
    TableBase,
    /// A table's index is proved or guarded.
    TableIndex,
    /// What a cloned table leaves in registers is dead, or is put right.
    TableLeftovers,
    /// A promoted tail call compares a register that still holds its target.
    TwinRegisters,
    /// A test of a table's index skips nothing but the way to the case.
    SkippedDispatch,
    /// Inlined code doesn't use the stack, where its return address is missing.
    InlinedStack,
    /// It skips no function that is left alone, even one that only returns.
    SkippedReturns,
    /// No trampoline enters the stretch that a table's proof covers.
    ProvedStretch,
    /// Nothing lands inside a jump that overwrites old code.
    Landings,
    /// Where labels are values, a jump may land anywhere.
    OpenFunctions,
    /// A return address that the file references keeps its value.
    ReturnAddresses,
    /// A function's address moves only if it is used as a plain pointer.
    PointerUses,
    /// And only if it has no addend.
    Addends,
    /// And only if nothing but padding precedes the function.
    Prefixes,
    /// The byte before its new address has no unwind entry.
    StackEnds,
    /// A number that equals an address stays, unless a relocation shows it to be one.
    Numbers,
    /// An address moves in all of its uses or in none.
    OneAddress,
    /// Code that is read as data is left alone.
    CodeAsData,
    /// Code that is listed for patching is left alone.
    PatchSites,
    /// Unwind tables that the program refers to stay.
    UnwindUsers,
    /// A far jump goes through a dead register.
    FarRegisters,
    /// A far patch has unwind rows of its own.
    FarRows,
}

impl Rule {
    pub fn is_off(self) -> bool {
        static OFF: LazyLock<Option<String>> =
            LazyLock::new(|| std::env::var("RBOLT_WITHOUT_RULE").ok());
        cfg!(debug_assertions)
            && OFF
                .as_ref()
                .is_some_and(|name| *name == format!("{self:?}"))
    }

    pub fn is_on(self) -> bool {
        !self.is_off()
    }
}
