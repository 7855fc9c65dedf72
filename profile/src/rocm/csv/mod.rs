//! The CSV files of rocprofv3, of AMD's `rocpd convert` and of rocprof-compute.

mod agents;
mod dispatches;
mod numbers;
mod read;
mod sheet;
mod statistics;
mod timeline;
mod wide;
mod write;

pub(super) use read::{Processes, read};
pub use write::{Table, write};

/// Whether a spreadsheet would evaluate `text`. The writer puts an apostrophe before such text,
/// and the reader takes it off; looking past apostrophes makes the two exact inverses.
fn is_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@'])
}
