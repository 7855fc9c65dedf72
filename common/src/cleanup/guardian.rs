//! A second process, which cleans up when the command can't.
//!
//! It is sent the whole list of leftovers at each change, and acts on the last one when the connection closes. An item
//! is a letter and its fields, each ended by a zero byte; a lone zero ends the list.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Leftover, clean};

/// Our end of the connection, and its process id.
static GUARDIAN: OnceLock<(UnixStream, i32)> = OnceLock::new();
static RESCUE: OnceLock<fn(&Path)> = OnceLock::new();
static IS_OUT_OF_MEMORY: AtomicBool = AtomicBool::new(false);

/// The process lives until this is dropped.
pub struct Guardian(());

impl Guardian {
    /// Call it once, before any thread starts. `None` if no process can be had, which the command can do without.
    /// `rescue` puts back the user's files that a folder holds, and makes no [`Watch`](super::Watch).
    pub fn start(rescue: fn(&Path)) -> Option<Self> {
        RESCUE.get_or_init(|| rescue);
        let (ours, theirs) = UnixStream::pair()
            .ok()
            .filter(|_| GUARDIAN.get().is_none())?;
        // SAFETY: there is no other thread whose locks the child could inherit, and the child never returns.
        unsafe {
            match libc::fork() {
                -1 => None,
                0 => {
                    drop(ours);
                    // What ends the command's process group, or all of its name, must spare this one.
                    libc::setsid();
                    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
                        libc::signal(signal, libc::SIG_IGN);
                    }
                    let mut input = BufReader::new(theirs);
                    let last = std::iter::from_fn(|| read_list(&mut input)).last();
                    clean(&last.unwrap_or_default(), libc::SIGTERM);
                    libc::_exit(0)
                }
                child => GUARDIAN.set((ours, child)).ok().map(Self),
            }
        }
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        dismiss();
    }
}

pub(super) fn id() -> Option<i32> {
    GUARDIAN.get().map(|&(_, id)| id)
}

pub(super) fn rescue(folder: &Path) {
    if let Some(rescue) = RESCUE.get() {
        rescue(folder);
    }
}

/// Has it clean up, and waits for that. It needs no memory.
pub(super) fn dismiss() {
    if let Some((connection, child)) = GUARDIAN.get() {
        let _ = connection.shutdown(Shutdown::Write);
        // SAFETY: a null status is allowed.
        unsafe { libc::waitpid(*child, std::ptr::null_mut(), 0) };
    }
}

/// Ends the command as any other failure does, but without allocating.
pub fn out_of_memory() -> ! {
    const MESSAGE: &str = "rbolt: error: out of memory; allow it more, or try --threads 1\n";
    if IS_OUT_OF_MEMORY.swap(true, Ordering::SeqCst) {
        wait_for_the_end();
    }
    dismiss();
    // SAFETY: the message is valid for its length.
    unsafe {
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::_exit(1)
    }
}

fn wait_for_the_end() -> ! {
    loop {
        // SAFETY: it has no preconditions.
        unsafe { libc::pause() };
    }
}

pub(super) fn tell(list: &[Leftover]) {
    let Some(mut connection) = GUARDIAN.get().map(|(connection, _)| connection) else {
        return;
    };
    let mut text = Vec::new();
    for leftover in list {
        let mut add = |fields: &[&[u8]]| text.extend([&fields.join(&0)[..], &[0]].concat());
        match leftover {
            Leftover::Path(path) => add(&[b"p", path.as_os_str().as_bytes()]),
            Leftover::Rescue(path) => add(&[b"r", path.as_os_str().as_bytes()]),
            Leftover::Workload(child) => add(&[b"w", child.to_string().as_bytes()]),
            Leftover::Copy(from, to) => {
                add(&[b"c", from.as_os_str().as_bytes(), to.as_os_str().as_bytes()])
            }
        }
    }
    text.push(0);
    // A thread that went on now would make what no one removes.
    if connection.write_all(&text).is_err() && IS_OUT_OF_MEMORY.load(Ordering::SeqCst) {
        wait_for_the_end();
    }
}

/// `None` if the input ends before the list does.
fn read_list(input: &mut impl BufRead) -> Option<Vec<Leftover>> {
    let mut field = || {
        let mut bytes = Vec::new();
        input.read_until(0, &mut bytes).ok()?;
        (bytes.pop()? == 0).then(|| PathBuf::from(OsString::from_vec(bytes)))
    };
    let mut list = Vec::new();
    loop {
        list.push(match field()?.to_str()? {
            "p" => Leftover::Path(field()?),
            "r" => Leftover::Rescue(field()?),
            "w" => Leftover::Workload(field()?.to_str()?.parse().ok()?),
            "c" => Leftover::Copy(field()?, field()?),
            _ => return Some(list),
        });
    }
}
