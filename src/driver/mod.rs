//! The pipelines, each a list of steps from the files that the user names to the one that is written.

pub mod check;
pub mod files;
pub mod instrument;
pub mod optimize;
pub mod options;
pub mod train;
