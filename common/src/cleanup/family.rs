//! A command with all the processes that it starts, daemons included.
//!
//! While a family lives, this process adopts its orphans, as `init` otherwise would. So there is one at a time, and no
//! other child is waited for meanwhile.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{LazyLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Watch, guardian, processes};

/// How soon the guardian hears of a daemon.
const ADOPTION_DELAY: Duration = Duration::from_millis(100);

/// Dropping it stops nothing.
pub struct Family {
    head: i32,
    status: Option<ExitStatus>,
    user_time: Duration,
    watcher: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    _watch: Watch,
}

/// A shell that starts a job and then becomes rbolt leaves it that child. Its orphans could not be told from a
/// workload's, so then none are adopted.
static MAY_ADOPT: LazyLock<bool> = LazyLock::new(|| own_children().is_empty());

fn adopt_orphans(is_on: bool) {
    // SAFETY: it takes no pointer.
    unsafe {
        libc::prctl(
            libc::PR_SET_CHILD_SUBREAPER,
            libc::c_ulong::from(is_on && *MAY_ADOPT),
        )
    };
}

fn own_children() -> Vec<i32> {
    let mut children = processes::children(std::process::id() as i32);
    children.retain(|&child| Some(child) != guardian::id());
    children
}

fn orphans(head: i32) -> Vec<i32> {
    let mut children = own_children();
    children.retain(|&child| child != head && *MAY_ADOPT);
    children
}

impl Family {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        adopt_orphans(true);
        let head = command.spawn().inspect_err(|_| adopt_orphans(false))?.id();
        let _watch = Watch::workload(head);
        let (running, ended) = mpsc::channel();
        let watch_orphans = move || {
            let mut watches: Vec<(i32, Watch)> = Vec::new();
            while ended.recv_timeout(ADOPTION_DELAY) == Err(mpsc::RecvTimeoutError::Timeout) {
                let mut now = orphans(head as i32);
                watches.retain(|(id, _)| now.contains(id));
                now.retain(|id| watches.iter().all(|(known, _)| known != id));
                watches.extend(now.iter().map(|&id| (id, Watch::workload(id as u32))));
            }
        };
        let watcher = std::thread::Builder::new().spawn(watch_orphans);
        Ok(Self {
            head: head as i32,
            status: None,
            user_time: Duration::ZERO,
            watcher: watcher.ok().map(|thread| (running, thread)),
            _watch,
        })
    }

    /// The command's process id.
    pub fn head(&self) -> i32 {
        self.head
    }

    /// Takes note of one process that has ended.
    fn reap(&mut self, flags: libc::c_int) -> io::Result<bool> {
        let mut status = 0;
        // SAFETY: zeros are a valid `rusage`, and both pointers are to locals.
        let (id, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            let id = libc::wait4(-1, &raw mut status, flags, &raw mut usage);
            (id, usage.ru_utime)
        };
        if id < 0 {
            return Err(io::Error::last_os_error());
        } else if id == self.head && self.status.is_none() {
            self.status = Some(ExitStatus::from_raw(status));
        }
        self.user_time += Duration::new(usage.tv_sec as u64, 1000 * usage.tv_usec as u32);
        Ok(id != 0)
    }

    /// Until the command itself ends.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.status {
                return Ok(status);
            }
            match self.reap(0) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }

    /// The command's own status, if it has ended. Call it often: a script may wait for a daemon to be gone.
    pub fn status(&mut self) -> Option<ExitStatus> {
        while self.reap(libc::WNOHANG).unwrap_or(false) {}
        self.status
    }

    /// The command if it still runs, and the processes whose parents have ended.
    pub fn heads(&mut self) -> Vec<i32> {
        let head = self.status().is_none().then_some(self.head);
        head.into_iter().chain(orphans(self.head)).collect()
    }

    /// The processor time, in ticks, of the running daemons: the orphans that left the command's process group.
    pub fn daemon_ticks(&mut self) -> Option<u64> {
        let (mut daemons, group) = (self.heads(), self.head);
        // SAFETY: it takes no pointer.
        daemons.retain(|&id| unsafe { libc::getpgid(id) } != group);
        (!daemons.is_empty()).then(|| processes::ticks(&daemons))
    }

    /// Ends all that still runs, and gives the time that the family spent outside the kernel.
    pub fn stop(mut self) -> Duration {
        let mut heads = self.heads();
        heads.push(self.head);
        processes::stop_all(&heads, libc::SIGTERM);
        self.status();
        self.user_time
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.watcher.take() {
            drop(running);
            let _ = thread.join();
        }
        adopt_orphans(false);
    }
}
