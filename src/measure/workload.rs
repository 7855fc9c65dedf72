//! One run of the user's workload, to its end and that of any daemon that it starts.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rbolt_common::cleanup::Family;

use super::record::Survey;

/// A daemon that outlives the command may go on while it is busy, for this long. It is idle after a pause this long.
const DAEMON_LIMIT: Duration = Duration::from_secs(10);
const DAEMON_PAUSE: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(5);
/// What `timeout` exits with when it has stopped its command.
const TIMED_OUT: i32 = 124;
/// A shell reports a signal as this much more.
const BY_SIGNAL: i32 = 128;

pub struct Run {
    pub status: ExitStatus,
    pub wall_time: Duration,
    /// Of all its processes, outside the kernel.
    pub user_time: Duration,
    /// Each file that a sampled process mapped as code, with its timer samples. Empty if there was no sampling.
    pub samples: Vec<(PathBuf, u64)>,
}

impl Run {
    /// Where the kernel allows it, the run `is_sampled`, from the last time on that it makes the file `reset_mark`.
    pub fn of(mut command: Command, is_sampled: bool, reset_mark: &Path) -> Result<Self> {
        let mut survey = is_sampled.then(Survey::start).flatten();
        let start = Instant::now();
        let mut family =
            Family::spawn(&mut command).context("can't start sh to run the workload")?;
        let mut pause = || match &mut survey {
            Some(survey) => {
                survey.follow();
                if std::fs::remove_file(reset_mark).is_ok() {
                    survey.reset();
                }
            }
            None => std::thread::sleep(POLL),
        };
        let status = loop {
            match family.status() {
                Some(status) => break status,
                None => pause(),
            }
        };
        let (ended, mut last_change, mut ticks) = (Instant::now(), Instant::now(), None);
        while let Some(now) = family.daemon_ticks() {
            if ticks.replace(now) != Some(now) {
                last_change = Instant::now();
            }
            if last_change.elapsed() > DAEMON_PAUSE || ended.elapsed() > DAEMON_LIMIT {
                break;
            }
            pause();
        }
        // A server would run on from a file that is about to be removed.
        let user_time = family.stop();
        Ok(Self {
            status,
            wall_time: start.elapsed(),
            user_time,
            samples: survey.and_then(Survey::finish).unwrap_or_default(),
        })
    }

    /// Whether it was asked to stop, as a server is at the end of a load test.
    pub fn was_stopped(&self) -> bool {
        let signal = (self.status.signal()).or(self.status.code().map(|code| code - BY_SIGNAL));
        let requests = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
        self.status.code() == Some(TIMED_OUT) || signal.is_some_and(|it| requests.contains(&it))
    }

    /// That may be the script's way to stop a server, or a lack of memory.
    pub fn was_killed(&self) -> bool {
        self.status.code() == Some(BY_SIGNAL + libc::SIGKILL)
    }
}
