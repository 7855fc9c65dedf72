//! Reading an ELF file, and writing the new one.

mod binary;
mod debug_file;
mod file;
mod notes;
mod refusals;
mod relocations;
mod symbols;
pub mod write;

pub use binary::{Binary, Section, Segment};
pub use debug_file::find_debug_file;
pub use file::MappedFile;
pub use notes::{PROBE_SECTION, encode_note};
pub use refusals::check_rewritable;
pub use relocations::Relocation;
pub use symbols::{Symbol, SymbolTable};

/// ELF64 on x86-64 has one byte order.
const LE: object::LittleEndian = object::LittleEndian;
type Endian = object::LittleEndian;

pub const PAGE_SIZE: u64 = 0x1000;

/// The section that says what made a file, and holds its address map.
pub const RBOLT_NOTE: &str = ".note.rbolt";
