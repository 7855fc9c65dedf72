//! The kernel's side of a recording: one event and one buffer for each processor.
//!
//! The events are opened on the calling thread, switched off. A child inherits them, and its `exec`
//! switches them on, so sampling covers the program from its first instruction and nothing of rbolt.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use anyhow::{Result, anyhow};
use rbolt_profile::cpu::perf::{Attributes, Trigger};

use super::ring::Ring;

const FLAG_CLOSE_ON_EXEC: libc::c_ulong = 1 << 3;
/// The longest that the end of the command, or a signal, goes unnoticed.
const WAIT_MILLISECONDS: libc::c_int = 25;

pub struct Sampler {
    pub trigger: Trigger,
    pub attributes: Attributes,
    rings: Vec<Ring>,
}

fn setting(name: &str) -> Option<i64> {
    let text = fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}

pub fn highest_frequency() -> Option<u64> {
    setting("perf_event_max_sample_rate")?.try_into().ok()
}

fn open_event(attributes: &Attributes, processor: libc::c_long) -> io::Result<File> {
    let words = attributes.to_words();
    let (this_thread, no_group): (libc::c_long, libc::c_long) = (0, -1);
    // SAFETY: `words` is a whole `perf_event_attr` that states its own size.
    let descriptor = unsafe {
        libc::syscall(
            libc::SYS_perf_event_open,
            words.as_ptr(),
            this_thread,
            processor,
            no_group,
            FLAG_CLOSE_ON_EXEC,
        )
    };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor as libc::c_int) })
}

fn open_events(attributes: &Attributes) -> io::Result<Vec<File>> {
    // SAFETY: `sysconf` has no preconditions.
    let processors = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) };
    let is_offline = |event: &io::Result<File>| {
        (event.as_ref()).is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV))
    };
    let events = (0..processors).map(|processor| open_event(attributes, processor));
    let events: Vec<File> = events
        .filter(|e| !is_offline(e))
        .collect::<Result<_, _>>()?;
    match events.is_empty() {
        true => Err(io::Error::from_raw_os_error(libc::ENODEV)),
        false => Ok(events),
    }
}

fn explain_refusal(error: &io::Error, paranoia: Option<i64>) -> String {
    let cause = match (error.raw_os_error(), paranoia) {
        (Some(libc::EACCES | libc::EPERM), Some(level @ 3..)) => format!(
            "the setting kernel.perf_event_paranoid is {level}; \
             lower it with `sudo sysctl kernel.perf_event_paranoid=2`"
        ),
        (Some(libc::EACCES | libc::EPERM), _) => "kernel.perf_event_paranoid allows it, so a \
            seccomp filter or a security module forbids it; in a container, add CAP_PERFMON"
            .to_owned(),
        (Some(libc::ENOSYS | libc::ENOENT | libc::ENODEV), _) => {
            "this kernel or sandbox lacks CONFIG_PERF_EVENTS".to_owned()
        }
        (Some(libc::EMFILE), _) => "each processor takes a file; raise `ulimit -n`".to_owned(),
        _ => "it accepts neither the cycle counter nor the timer".to_owned(),
    };
    format!("the kernel refuses to sample ({error}): {cause}. `rbolt instrument` needs no sampling")
}

impl Sampler {
    /// Takes branch stacks if the machine has them, and otherwise the timer, `with_state` if that is wanted.
    pub fn open(frequency: u64, with_state: bool) -> Result<Self> {
        let attempt = |trigger, with_build_ids| {
            let mut attributes = Attributes::for_children(trigger, frequency, with_build_ids);
            if with_state && trigger == Trigger::Timer {
                attributes = attributes.with_state();
            }
            open_events(&attributes).map(|events| (trigger, attributes, events))
        };
        let (trigger, attributes, events) = attempt(Trigger::CyclesWithBranches, true)
            .or_else(|_| attempt(Trigger::CyclesWithBranches, false))
            .or_else(|_| attempt(Trigger::Timer, true))
            .or_else(|_| attempt(Trigger::Timer, false))
            .map_err(|error| anyhow!(explain_refusal(&error, setting("perf_event_paranoid"))))?;
        let rings = Ring::map_all(&events).map_err(|error| {
            anyhow!(
                "the kernel gives no memory for samples ({error}): \
                 raise the setting kernel.perf_event_mlock_kb, or `ulimit -l`"
            )
        })?;
        Ok(Self {
            trigger,
            attributes,
            rings,
        })
    }

    /// Returns when a buffer is half full or has a few samples with registers, on a signal, or after a short time.
    pub fn wait(&self) {
        let mut watched: Vec<libc::pollfd> = (self.rings.iter())
            .map(|ring| libc::pollfd {
                fd: ring.event.as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            })
            .collect();
        // SAFETY: the pointer and the length are those of `watched`.
        unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, WAIT_MILLISECONDS) };
    }

    /// Whether any work but draining would risk losing records.
    pub fn is_behind(&self) -> bool {
        self.rings.iter().any(|ring| ring.fullness() > 0.25)
    }

    /// The waiting records.
    pub fn drain(&mut self) -> Vec<u8> {
        let mut records = Vec::new();
        (self.rings.iter_mut()).for_each(|ring| ring.drain(&mut records));
        // The first samples are the likeliest to get a forecast, so the processors take turns.
        self.rings.rotate_left(1);
        records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_paranoia_setting_is_blamed_only_when_it_forbids_sampling() {
        let denied = io::Error::from_raw_os_error(libc::EACCES);
        assert!(explain_refusal(&denied, Some(4)).contains("perf_event_paranoid is 4"));
        assert!(explain_refusal(&denied, Some(2)).contains("seccomp"));
    }
}
