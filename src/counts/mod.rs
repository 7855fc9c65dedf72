//! Profiles as counts at the input's addresses, and those counts on a function's graph.

mod attach;
mod convert;
mod counters;
mod fdata;
mod fit;
mod infer;
mod load;
mod merge;
mod native;
mod observed;
mod odds;
mod omitted;
mod overview;
pub mod plan;
mod records;
mod sampled;
pub mod select;
mod shape;
mod sites;
mod sources;
mod stale;
pub mod standalone;
mod timer;

pub use attach::attach;
pub use convert::{Format, convert};
pub use fit::{FEW_SAMPLES, Fit};
pub use load::{Loaded, load};
pub use merge::merge;
pub use odds::Calibration;
pub use overview::Overview;
pub use records::{OUTSIDE, Transfer};
pub use shape::Shape;
pub use sources::{Leniency, Sources};
pub use timer::{add_samples, infer_from_calls};
