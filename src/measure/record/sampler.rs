//! The kernel's side of a recording: one event and one buffer for each processor.
//!
//! The events are opened on the calling thread, switched off. A child inherits them, and its `exec`
//! switches them on, so sampling covers the program from its first instruction and nothing of rbolt. Each thread of a
//! running process gets events of its own, which write to the same buffers.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use anyhow::{Result, anyhow, bail};
use rbolt_common::cleanup::processes::threads;
use rbolt_profile::cpu::perf::{Attributes, Trigger};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::ring::Ring;

const FLAG_CLOSE_ON_EXEC: libc::c_ulong = 1 << 3;
/// The longest that the end of the command, or a signal, goes unnoticed.
const WAIT_MILLISECONDS: libc::c_int = 25;
const SET_OUTPUT: libc::Ioctl = 0x2405;
const ENABLE: libc::Ioctl = 0x2400;
const THIS_THREAD: i32 = 0;

pub struct Sampler {
    pub trigger: Trigger,
    pub attributes: Attributes,
    /// After their processors.
    rings: Vec<(libc::c_long, Ring)>,
    attached: Vec<File>,
}

fn setting(name: &str) -> Option<i64> {
    let text = fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}

pub fn highest_frequency() -> Option<u64> {
    setting("perf_event_max_sample_rate")?.try_into().ok()
}

fn open_event(attributes: &Attributes, thread: i32, processor: libc::c_long) -> io::Result<File> {
    let words = attributes.to_words();
    let (thread, no_group): (libc::c_long, libc::c_long) = (thread.into(), -1);
    // SAFETY: `words` is a whole `perf_event_attr` that states its own size.
    let descriptor = unsafe {
        libc::syscall(
            libc::SYS_perf_event_open,
            words.as_ptr(),
            thread,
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

/// With their processors.
fn open_events(attributes: &Attributes) -> io::Result<(Vec<libc::c_long>, Vec<File>)> {
    // SAFETY: `sysconf` has no preconditions.
    let count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) };
    let (mut processors, mut events) = (Vec::new(), Vec::new());
    for processor in 0..count {
        match open_event(attributes, THIS_THREAD, processor) {
            // It is offline.
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
            event => events.push(event?),
        }
        processors.push(processor);
    }
    match events.is_empty() {
        true => Err(io::Error::from_raw_os_error(libc::ENODEV)),
        false => Ok((processors, events)),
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
    /// Takes branch stacks if the machine has them, and otherwise the timer, `with_state` if that is wanted. Unless it
    /// `is_for_children`, it samples only what it is attached to.
    pub fn open(frequency: u64, with_state: bool, is_for_children: bool) -> Result<Self> {
        let adjust = |trigger, mut attributes: Attributes| {
            if with_state && trigger == Trigger::Timer {
                attributes = attributes.with_state();
            }
            if is_for_children {
                attributes
            } else {
                attributes.without_start()
            }
        };
        Self::first_of(
            &[Trigger::CyclesWithBranches, Trigger::Timer],
            frequency,
            adjust,
        )
    }

    pub fn timer(frequency: u64) -> Option<Self> {
        Self::first_of(&[Trigger::Timer], frequency, |_, attributes| attributes).ok()
    }

    fn first_of(
        triggers: &[Trigger],
        frequency: u64,
        adjust: impl Fn(Trigger, Attributes) -> Attributes,
    ) -> Result<Self> {
        let attempt = |trigger, with_build_ids| {
            let attributes = adjust(
                trigger,
                Attributes::for_children(trigger, frequency, with_build_ids),
            );
            open_events(&attributes).map(|events| (trigger, attributes, events))
        };
        let none = Err(io::ErrorKind::Unsupported.into());
        let (trigger, attributes, (processors, events)) = (triggers.iter())
            .fold(none, |found, &it| {
                found
                    .or_else(|_| attempt(it, true))
                    .or_else(|_| attempt(it, false))
            })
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
            rings: processors.into_iter().zip(rings).collect(),
            attached: Vec::new(),
        })
    }

    /// Samples a running process, with the threads and children that it goes on to make.
    pub fn attach(&mut self, process: i32) -> Result<()> {
        // Each thread takes a file for each processor.
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        let _ = setrlimit(Resource::Nofile, limit);
        for thread in threads(process) {
            match self.attach_thread(thread) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => bail!(
                    "the kernel refuses to sample process {process} ({error}); run rbolt as root, or as its user if it has not changed user"
                ),
                result => result.map_err(|error| anyhow!(explain_refusal(&error, None)))?,
            }
        }
        Ok(())
    }

    fn attach_thread(&mut self, thread: i32) -> io::Result<()> {
        for (processor, ring) in &self.rings {
            let event = open_event(&self.attributes, thread, *processor)?;
            for (request, value) in [(SET_OUTPUT, ring.event.as_raw_fd()), (ENABLE, 0)] {
                // SAFETY: both requests take a number.
                if unsafe { libc::ioctl(event.as_raw_fd(), request, value) } < 0 {
                    return Err(io::Error::last_os_error());
                }
            }
            self.attached.push(event);
        }
        Ok(())
    }

    /// Returns when a buffer is half full or has a few samples with registers, on a signal, or after a short time.
    pub fn wait(&self) {
        let mut watched: Vec<libc::pollfd> = (self.rings.iter())
            .map(|(_, ring)| libc::pollfd {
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
        self.rings.iter().any(|(_, ring)| ring.fullness() > 0.25)
    }

    /// The waiting records.
    pub fn drain(&mut self) -> Vec<u8> {
        let mut records = Vec::new();
        (self.rings.iter_mut()).for_each(|(_, ring)| ring.drain(&mut records));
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
