//! All that knows the instruction set.

mod bounds;
mod decode;
mod dispatch;
pub mod encode;
pub mod fingerprint;
pub mod liveness;
pub mod machine;
mod plain;
pub mod probe;
pub mod promotion;
pub mod runtime;
pub mod sketch;
pub mod stalls;
mod table_uses;
pub mod text;

pub use bounds::Bound;
pub use decode::{
    Body, Condition, Field, Flow, Instruction, Operand, decode, decode_one, is_jump_stub,
    is_padding, is_signal_return, skim, starts_with_padding,
};
pub use dispatch::{Dispatch, Node, TableLoad};
