//! Ends a workload.

use std::fs;
use std::time::{Duration, Instant};

/// How long it gets to end by itself, before it is killed.
const GRACE: Duration = Duration::from_secs(2);

/// Ends `child`, which we started, its descendants and any process group that it leads; by force if `signal` is not
/// enough.
pub fn stop(child: i32, signal: i32) {
    let deadline = Instant::now() + GRACE;
    let mut running = members(child, &[]);
    send(&running, signal);
    while !running.is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
        running = members(child, &running);
    }
    send(&running, libc::SIGKILL);
    send(&[-child], libc::SIGKILL);
}

fn send(processes: &[i32], signal: i32) {
    for &process in processes {
        // SAFETY: it takes no pointer.
        unsafe { libc::kill(process, signal) };
    }
}

/// Those that have not ended. `known` are members whose parents may have.
fn members(child: i32, known: &[i32]) -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut others: Vec<_> = ids.filter_map(Process::read).collect();
    let mut found: Vec<i32> = Vec::new();
    loop {
        let is_member = |it: &mut Process| {
            [it.id, it.group].contains(&child)
                || known.contains(&it.id)
                || found.contains(&it.parent)
        };
        let more: Vec<_> = others.extract_if(.., is_member).map(|it| it.id).collect();
        if more.is_empty() {
            return found;
        }
        found.extend(more);
    }
}

struct Process {
    id: i32,
    parent: i32,
    group: i32,
}

impl Process {
    /// `None` if it has ended, even if no one has waited for it yet.
    fn read(id: i32) -> Option<Self> {
        let status = fs::read(format!("/proc/{id}/stat")).ok()?;
        // The fields follow the name, which may hold anything.
        let after_name = status.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        fields.next().filter(|&state| state != "Z")?;
        Some(Self {
            id,
            parent: fields.next()?.parse().ok()?,
            group: fields.next()?.parse().ok()?,
        })
    }
}
