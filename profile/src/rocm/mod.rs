//! ROCm's profile files: rocpd databases, and rocprofv3's JSON and CSV.
//!
//! Every reader fills one [`Profile`], and every writer takes one. Dispatches and the things they
//! name stay in memory. Counter values and samples, which come in tens of millions, spill to a
//! temporary file and are read back in order.

mod builder;
pub mod csv;
mod error;
mod inputs;
mod json;
mod location;
mod measurements;
mod model;
pub mod perfetto;
mod retain;
pub mod rocpd;
mod sorted;
mod uri;

pub use builder::Builder;
pub use error::{Error, Problem};
pub use inputs::read;
pub use location::Location;
pub use measurements::{
    CounterValues, INSTRUCTION_TYPES, PcSample, STALL_REASONS, SpmValue, WaveState,
};
pub use model::*;
pub use uri::FileUri;
