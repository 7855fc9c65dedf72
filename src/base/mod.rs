//! Plumbing that knows nothing of programs.

pub mod bytes;
pub mod chunks;
pub mod error;
pub mod output;
pub mod rules;
pub mod sorted;
