//! From bytes to functions, the references between them, and their control-flow graphs.

mod blocks;
mod clones;
mod evidence;
mod flags;
mod fragments;
mod function;
mod imports;
mod labels;
mod listing;
mod measured;
mod names;
mod overwrite;
mod parts;
mod patch_tables;
mod program;
mod reason;
mod scan;
mod skeleton;
mod static_relocations;
mod tables;
mod unwind_users;

pub use evidence::{Mention, Use};
pub use function::lift_function;
pub use names::Names;
pub use parts::cold_suffix;
pub use program::{FunctionId, Program};
pub use reason::Reason;
