//! A file, open and mapped.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use memmap2::Mmap;

use crate::base::error::{Error, Result};

pub struct MappedFile {
    pub file: File,
    pub bytes: Mmap,
}

impl MappedFile {
    /// Lets go of the pages read so far. They come back from the page cache when they are next read.
    pub fn release_pages(&self) {
        // SAFETY: the mapping is shared and read-only, so its contents stay as they are.
        let _ = unsafe {
            self.bytes
                .unchecked_advise(memmap2::UncheckedAdvice::DontNeed)
        };
    }

    /// Runs `work`, which reads once through much of the file, and lets go of the pages behind it as it goes.
    pub fn releasing_pages<T>(&self, work: impl FnOnce() -> T) -> T {
        const INTERVAL: Duration = Duration::from_millis(50);
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            // Without the thread it only takes more memory.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                while ended.recv_timeout(INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                    self.release_pages();
                }
                self.release_pages();
            });
            let _running = running;
            work()
        })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            // Checked first, as opening a pipe would wait for a writer.
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let file = File::open(path)?;
            // SAFETY: rbolt never writes to a file that it maps. Like every linker, it relies on
            // no one else doing so meanwhile.
            let bytes = unsafe { Mmap::map(&file) }?;
            Ok(Self { file, bytes })
        };
        open().map_err(|error| Error::io("read it", path, error))
    }
}
