//! From blocks in their new order to the bytes of the new sections, and the patches to the old ones.
//!
//! Each function is assembled alone, at no address. Linking then places the fragments and fills in their fixups.

mod assemble;
mod far_patches;
mod huge_heap;
mod huge_pages;
mod instrumented;
mod link;
mod old_entries;
mod optimized;
mod padding;
mod phases;
mod place;
mod planned;
mod redirect;
mod relax;
mod sframe;
mod start_up;
mod unwind_tables;

pub use assemble::{Object, assemble};
pub use huge_pages::replace_initializer;
pub use instrumented::CounterUses;
pub use link::{Linked, link};
pub use optimized::{Choices, Emitted, optimized};
pub use place::Setting;
pub use planned::Planned;
use relax::Place;
pub use start_up::Wishes;
