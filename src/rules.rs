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
