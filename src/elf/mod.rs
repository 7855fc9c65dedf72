//! Reading an ELF file.

mod abi;
mod binary;
mod debug_file;
mod file;
mod libraries;
mod notes;
mod refusals;
mod relocations;
mod symbols;

pub use abi::{Abi, FrameAbi, RelocationKind};
pub use binary::{Binary, Section, Segment};
pub use debug_file::{EMBEDDED_SECTION, debug_file_places, embedded_debug_file, find_debug_file};
pub use file::MappedFile;
pub use notes::{PROBE_SECTION, encode_note};
pub use refusals::check_rewritable;
pub use relocations::Relocation;
pub use symbols::{Symbol, SymbolTable, cold_suffix};

/// rbolt takes only little-endian ELF64.
pub const LE: object::LittleEndian = object::LittleEndian;
pub type Endian = object::LittleEndian;

/// The section that says what made a file, and holds its address map.
pub const RBOLT_NOTE: &str = ".note.rbolt";
/// Where each function catches exceptions, or cleans up after them.
pub const EXCEPTION_SECTION: &str = ".gcc_except_table";
/// Simple unwind tables, for profilers.
pub const SFRAME_SECTION: &str = ".sframe";
/// The program headers, where they don't follow the file header.
pub const HEADER_SECTION: &str = ".rbolt.headers";
/// The code that an instrumented program runs to keep its counts.
pub const RUNTIME_SECTION: &str = ".text.rbolt";
/// Its stand-in for the old `DT_INIT`.
pub const INITIALIZER_SECTION: &str = ".text.rbolt.init";
/// Its zero-filled data, or that of `--huge-heap`.
pub const COUNTER_SECTION: &str = ".bss.rbolt";
/// The start-up code of `--hugify`.
pub const HUGE_PAGE_SECTION: &str = ".text.rbolt.huge";
/// The start-up code and the hooks of `--huge-heap`.
pub const HUGE_HEAP_SECTION: &str = ".text.rbolt.heap";
