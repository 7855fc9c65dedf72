//! Finds and ends the processes of a workload.

use std::fs;
use std::time::{Duration, Instant};

/// How long it gets to end by itself, before it is killed.
const GRACE: Duration = Duration::from_secs(2);

/// Ends `child`, which we started, its descendants and any process group that it leads; by force if `signal` is not
/// enough.
pub fn stop(child: i32, signal: i32) {
    stop_all(&[child], signal);
}

pub(super) fn stop_all(children: &[i32], signal: i32) {
    let deadline = Instant::now() + GRACE;
    let ids = |known: &[i32]| Vec::from_iter(members(children, known).iter().map(|it| it.id));
    let mut running = ids(&[]);
    send(&running, signal);
    while !running.is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
        running = ids(&running);
    }
    send(&running, libc::SIGKILL);
    send(
        &Vec::from_iter(children.iter().map(|id| -id)),
        libc::SIGKILL,
    );
}

/// The processor time of these processes and their descendants.
pub(super) fn ticks(heads: &[i32]) -> u64 {
    members(heads, &[]).iter().map(|it| it.ticks).sum()
}

/// The ids of a process's threads.
pub fn threads(process: i32) -> Vec<i32> {
    numbers_in(&format!("/proc/{process}/task")).collect()
}

pub fn children(process: i32) -> Vec<i32> {
    let list = |thread| fs::read_to_string(format!("/proc/{process}/task/{thread}/children")).ok();
    let lists = Vec::from_iter(threads(process).into_iter().filter_map(list)).join(" ");
    lists.split_whitespace().flat_map(str::parse).collect()
}

pub fn is_running(process: i32) -> bool {
    Process::read(process).is_some()
}

fn numbers_in(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn send(processes: &[i32], signal: i32) {
    for &process in processes {
        // SAFETY: it takes no pointer.
        unsafe { libc::kill(process, signal) };
    }
}

/// Those that have not ended. `known` are members whose parents may have.
fn members(heads: &[i32], known: &[i32]) -> Vec<Process> {
    let mut others: Vec<_> = numbers_in("/proc").filter_map(Process::read).collect();
    let mut found: Vec<Process> = Vec::new();
    loop {
        let is_member = |it: &mut Process| {
            heads.contains(&it.id)
                || heads.contains(&it.group)
                || known.contains(&it.id)
                || found.iter().any(|member| member.id == it.parent)
        };
        let more: Vec<_> = others.extract_if(.., is_member).collect();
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
    /// In user code and in the kernel, with its children that have ended.
    ticks: u64,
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
            ticks: fields.skip(8).take(4).flat_map(str::parse::<u64>).sum(),
        })
    }
}
