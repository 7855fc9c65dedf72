//! Samples a workload lightly, only to learn which files it spends its time in.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use rbolt_profile::cpu::perf::{self, Writer};

use super::sampler::{Sampler, highest_frequency};

const FREQUENCY: u64 = 2000;

pub struct Survey {
    sampler: Sampler,
    /// It has no name, and so needs no cleaning up.
    file: File,
    /// `None` after a failure.
    writer: Option<Writer<File>>,
    /// The samples to leave out.
    baseline: Vec<(PathBuf, u64)>,
}

impl Survey {
    /// It covers the programs that this thread goes on to start. `None` if the kernel won't sample.
    pub fn start() -> Option<Self> {
        let sampler = Sampler::timer(FREQUENCY.min(highest_frequency().unwrap_or(u64::MAX)))?;
        let file = tempfile::tempfile().ok()?;
        let writer = Writer::new(file.try_clone().ok()?, sampler.attributes).ok();
        Some(Self {
            sampler,
            file,
            writer,
            baseline: Vec::new(),
        })
    }

    /// Waits a moment, and stores the samples so far.
    pub fn follow(&mut self) {
        self.sampler.wait();
        self.store();
    }

    fn store(&mut self) {
        let records = self.sampler.drain();
        self.writer.take_if(|writer| {
            (writer.append(&records, |_, _| Vec::new()))
                .and_then(|()| writer.end_round())
                .is_err()
        });
    }

    /// Leaves out the samples so far.
    pub fn reset(&mut self) {
        self.store();
        self.baseline = self.tally().unwrap_or_default();
    }

    /// Each file that was mapped as code, with its samples. Those in no file go to one named `[generated code]`.
    pub fn finish(mut self) -> Option<Vec<(PathBuf, u64)>> {
        self.store();
        self.writer.take()?.finish(&[]).ok()?;
        let mut files = self.tally()?;
        for (path, early) in &self.baseline {
            let same = files.iter_mut().find(|it| it.0 == *path && it.1 >= *early);
            same.into_iter().for_each(|it| it.1 -= early);
        }
        Some(files)
    }

    fn tally(&self) -> Option<Vec<(PathBuf, u64)>> {
        let recording =
            perf::read(format!("/proc/self/fd/{}", self.file.as_raw_fd()).as_ref()).ok()?;
        let of_object =
            |it: perf::Object| (it.path, it.counts.samples.iter().map(|it| it.count).sum());
        let mut files: Vec<(PathBuf, u64)> = recording.objects.into_iter().map(of_object).collect();
        let rest = recording
            .sample_count
            .saturating_sub(files.iter().map(|it| it.1).sum());
        files.push(("[generated code]".into(), rest));
        Some(files)
    }
}
