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
    /// Counters are not reached through `gs` in a program that uses it.
    SpareSegment,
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
}
