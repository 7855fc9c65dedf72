//! Keeps the frames that a program's own crash log would show.
//!
//! An inlined function has no frame. Only a backtrace from a signal's handler can tell, as inlined code makes no call
//! that the original made with a frame.

use crate::lift::Program;

/// What crash handlers call. Run times also link the unwinder's own function, for backtraces from plain calls.
const CRASH_TRACERS: [&[u8]; 2] = [b"backtrace", b"unw_step"];
const UNWINDER: &[u8] = b"_Unwind_Backtrace";

/// Gives whether the function with an entry must keep its frame.
pub fn needed_frames(program: &Program) -> impl Fn(u64) -> bool + Sync {
    let binary = program.binary;
    let symbols = match binary.dynamic_symbols() {
        none if none.entries.len() <= 1 => binary.symbols(),
        dynamic => dynamic,
    };
    let uses = |names: &[&[u8]]| symbols.iter().any(|it| names.contains(&it.name()));
    let keeps_all = uses(&CRASH_TRACERS)
        || binary
            .needed_libraries()
            .any(|it| it.starts_with(b"libunwind.so.8"));
    // A log has names only for what is exported, and a library can't know who writes one.
    let may_be_named = !binary.is_executable() || uses(&[UNWINDER]);
    move |entry| keeps_all || (may_be_named && program.is_exported(entry))
}
