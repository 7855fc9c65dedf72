//! The pipelines, each a list of steps from the files that the user names to the one that is written.

pub mod application;
pub mod backup;
pub mod check;
mod copying;
pub mod files;
pub mod instrument;
mod mirror;
pub mod optimize;
pub mod options;
pub mod train;
pub mod training;

/// Puts back the user's files that a mirror or a backup holds, when a run is cut short.
pub fn rescue(folder: &std::path::Path) {
    if mirror::rescue(folder).is_none() {
        let _ = backup::restore(folder);
    }
}
