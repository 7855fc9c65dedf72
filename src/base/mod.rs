//! Plumbing that knows nothing of programs.

pub mod bytes;
pub mod chunks;
pub mod error;
pub mod output;
pub mod rules;
pub mod sorted;

/// For parallel work on functions. A few of them take most of the time, and by default a thread keeps a large share to
/// itself while the others wait.
pub const FUNCTIONS_PER_JOB: usize = 16;
