//! Profiles of CPU programs.

pub mod counts;
mod detect;
mod error;
pub mod fdata;
mod lines;
pub mod perf;
pub mod pre_aggregated;
pub mod yaml;

pub use detect::{Content, Format, detect, detect_bytes, read, read_usable};
pub use error::{Error, Problem};
