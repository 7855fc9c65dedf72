//! rocpd, the SQLite database that rocprofv3 writes by default.
//!
//! Each process has its own set of tables, whose names end in its guid. A view with the bare name
//! joins the sets, and AMD's tools read further views built on those.

mod read;
mod read_measurements;
mod read_timeline;
mod row_ids;
mod schema;
mod tables;
mod views;
mod write;
mod write_timeline;

pub(super) use read::read;
pub use write::write;

/// The key, in a code object's `extdata`, of the path of its copy.
const SNAPSHOT_KEY: &str = "rbolt_snapshot";

/// The key, in a dispatch's `extdata`, of [`Dispatch::traced`](super::Dispatch::traced). Without it,
/// a process that has counter values is taken to have no trace.
const TRACED_KEY: &str = "rbolt_traced";
