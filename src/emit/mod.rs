//! From blocks in their new order to the bytes of the new sections, and the patches to the old ones.
//!
//! Each function is assembled alone, at no address. Linking then places the fragments and fills in their fixups.

mod assemble;
pub mod huge_pages;
mod link;
mod optimized;
mod padding;
mod place;
mod redirect;
mod relax;
mod unwind_tables;

pub use assemble::{Object, assemble};
pub use link::{Linked, link};
pub use optimized::{Emitted, optimized};
pub use place::Setting;
use relax::Place;

/// The code that an instrumented program runs to keep its counts.
pub const RUNTIME_SECTION: &str = ".text.rbolt";
/// Its stand-in for the old `DT_INIT`.
pub const INITIALIZER_SECTION: &str = ".text.rbolt.init";
/// Its zero-filled data.
pub const COUNTER_SECTION: &str = ".bss.rbolt";
