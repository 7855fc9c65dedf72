//! The forms in which the other layers hand code to one another. They know no instruction set.

pub mod address_map;
mod cfg;
pub mod counter_file;
mod field;
mod instruction;
mod map_note;
pub mod origin;
pub mod provenance;
mod snippet;

pub use cfg::*;
pub use field::Field;
pub use instruction::{Condition, Flow, Instruction, Operand, Register};
pub use snippet::{Blank, Snippet};
