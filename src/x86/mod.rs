//! All that knows the instruction set.

mod bounds;
mod constants;
mod decode;
mod dispatch;
pub mod encode;
pub mod fingerprint;
pub mod liveness;
pub mod machine;
mod plain;
pub mod pointer_uses;
pub mod probe;
pub mod promotion;
pub mod runtime;
pub mod stalls;
pub mod text;
mod window;

pub use bounds::Bound;
pub use constants::Constants;
pub use decode::{
    Body, Condition, Field, Flow, Instruction, Operand, PATCH_SITE, asks_for_spare_segment, decode,
    decode_one, has_spare_segment, is_code_padding, is_jump_stub, is_padding, is_patch_site,
    is_signal_return, is_thunk, skim, starts_with_padding,
};
pub use dispatch::{Dispatch, Node, TableLoad};
pub use iced_x86::Register;
pub use window::{Leftover, Leftovers, Window};
