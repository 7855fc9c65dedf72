//! Profiles as counts at the input's addresses, and those counts on a function's graph.

mod attach;
mod fdata;
mod fit;
mod infer;
mod load;
mod records;

pub use attach::attach;
pub use fit::Fit;
pub use load::load;
