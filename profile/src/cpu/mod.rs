//! Profiles of CPU programs.

mod error;
pub mod fdata;
mod lines;
pub mod native;

pub use error::{Error, Problem};
