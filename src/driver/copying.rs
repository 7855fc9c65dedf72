//! Copies of files that keep all that `cp -a` keeps.

use std::fs::{File, FileTimes, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rbolt_common::output_file::Attributes;

/// Makes the new file `to`, with the bytes of `content` and the owner, mode and extended attributes of `model`. If those
/// are one file, its times are kept too. Gives the attributes that only root could have kept.
pub fn copy_like(content: &Path, model: &Path, to: &Path) -> io::Result<(File, Vec<String>)> {
    let metadata = model.metadata()?;
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(to)?;
    io::copy(&mut File::open(content)?, &mut file)?;
    let lost = Attributes::of(model, &metadata).try_giving(&file)?;
    if content == model {
        file.set_times(times_of(&metadata)?)?;
    }
    Ok((file, lost))
}

pub fn times_of(metadata: &Metadata) -> io::Result<FileTimes> {
    Ok(FileTimes::new()
        .set_accessed(metadata.accessed()?)
        .set_modified(metadata.modified()?))
}

/// A second name for the file if it can have one there, and else a copy that has reached the disk.
pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    std::fs::hard_link(from, to).or_else(|_| copy_like(from, from, to)?.0.sync_all())
}
