//! Sees which files a workload opens. It needs no privilege, and so works where sampling is forbidden.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustc_hash::FxHashSet;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

pub struct Opened {
    events: Option<OwnedFd>,
    /// By file. `None` if it can't be watched.
    watches: Vec<Option<i32>>,
}

impl Opened {
    pub fn watch(files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let watch = |path: &Path| {
            inotify::add_watch(
                events.as_ref()?,
                path,
                WatchFlags::OPEN | WatchFlags::ONESHOT,
            )
            .ok()
        };
        let watches = files.into_iter().map(|it| watch(it.as_ref())).collect();
        Self { events, watches }
    }

    /// For each file, whether any process has opened it since, if that is known.
    pub fn finish(self) -> Vec<Option<bool>> {
        let (mut seen, mut is_complete) = (FxHashSet::default(), true);
        if let Some(events) = &self.events {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(events, &mut buffer);
            while let Ok(event) = reader.next() {
                is_complete &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                seen.extend(event.events().contains(ReadFlags::OPEN).then(|| event.wd()));
            }
        }
        let answer =
            |watch: Option<i32>| Some(seen.contains(&watch?)).filter(|&it| it || is_complete);
        self.watches.into_iter().map(answer).collect()
    }
}
