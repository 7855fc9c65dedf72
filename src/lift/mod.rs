//! From bytes to functions, the references between them, and their control-flow graphs.
//!
//! [`Program`] is what is known of the whole file, and is made once: `parts` finds the functions, `scan` decodes them,
//! and `references` lists every use of an address of code. [`lift_function`] then makes one function's graph: `listing`
//! decodes it again, `tables` finds its jump tables, `clones` decides which are cloned, `overwrite` finds room for
//! jumps in the old body, and `blocks` puts the graph together.

mod blocks;
mod clones;
mod constants;
mod far_patches;
mod flags;
mod fragments;
mod function;
mod imports;
mod input;
mod labels;
mod listing;
mod measured;
mod names;
mod overwrite;
mod parts;
mod patch_tables;
mod program;
mod reason;
mod references;
mod scan;
mod skeleton;
mod static_relocations;
mod tables;
#[cfg(test)]
mod tests;
mod unwind_users;

pub use far_patches::fit_far_patches;
pub use function::{Purpose, lift_for, lift_function};
pub use imports::hook_kind;
pub use input::{Input, with_input, with_input_and};
pub use names::{Names, regex_problem};
pub use program::Program;
pub use reason::Reason;
pub use references::{Reference, Use};
