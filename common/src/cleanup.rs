//! Removes temporary files, and stops the workload, when a signal ends the command.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

#[derive(PartialEq, Eq, Clone)]
enum Leftover {
    Path(PathBuf),
    /// A process group that we started.
    Group(i32),
}

static LEFTOVERS: Mutex<Vec<Leftover>> = Mutex::new(Vec::new());

/// How long a workload gets to end by itself, before it is killed.
const GRACE: Duration = Duration::from_secs(2);

fn leftovers() -> MutexGuard<'static, Vec<Leftover>> {
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps something on the list for as long as it lives.
pub struct Watch(Leftover);

impl Watch {
    fn new(leftover: Leftover) -> Self {
        leftovers().push(leftover.clone());
        Self(leftover)
    }

    pub fn path(path: &Path) -> Self {
        Self::new(Leftover::Path(path.to_owned()))
    }

    pub fn process_group(leader: u32) -> Self {
        Self::new(Leftover::Group(leader as i32))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        leftovers().retain(|leftover| *leftover != self.0);
    }
}

fn signal_group(leader: i32, signal: i32) -> bool {
    // SAFETY: it takes no pointer, and the group is one that we made.
    unsafe { libc::kill(-leader, signal) == 0 }
}

/// For the command alone: a library must leave signals to its host.
pub fn on_signals() -> io::Result<()> {
    let is_heeded = |&signal: &i32| {
        // SAFETY: with no new action it only reads, into a structure for which zeros are valid.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action) != 0
                || action.sa_sigaction != libc::SIG_IGN
        }
    };
    let mut signals = signal_hook::iterator::Signals::new(
        [SIGINT, SIGTERM, SIGHUP].into_iter().filter(is_heeded),
    )?;
    std::thread::Builder::new().spawn(move || {
        let Some(signal) = signals.forever().next() else {
            return;
        };
        // The lock is never released, so nothing new is made or finished meanwhile.
        let list = leftovers();
        for leftover in list.iter().rev() {
            match leftover {
                Leftover::Group(leader) => stop(*leader, signal),
                Leftover::Path(path) => {
                    drop(std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path)))
                }
            }
        }
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    })?;
    Ok(())
}

/// Ends a process group that we started, by force if `signal` is not enough.
pub fn stop(leader: i32, signal: i32) {
    let deadline = std::time::Instant::now() + GRACE;
    signal_group(leader, signal);
    while signal_group(leader, 0) && std::time::Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    signal_group(leader, libc::SIGKILL);
}
