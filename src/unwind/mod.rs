//! `.eh_frame` and the exception tables (LSDAs), in the formats of the Linux Standard Base.
//!
//! These parsers are our own because rewriting needs the place of every pointer. The verifier reads the same
//! tables with gimli.

mod frames;
mod interpreter;
mod join;
mod lsda;
mod opcodes;
mod pointer;
mod replace;
mod rows;
mod write_frames;
mod write_lsda;
mod write_rows;

pub use frames::{Fde, Frames, Personality};
pub use join::Joining;
pub use lsda::{Actions, Lsda};
pub use rows::{Cfa, Frame, RowId, Rows};
pub use write_frames::{NewFde, debug_entries, index_size, write_frames};
pub use write_lsda::{NewCallSite, NewLsda};
pub use write_rows::{FrameProgram, RowWriter};
