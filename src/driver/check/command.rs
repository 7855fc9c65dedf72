//! One run of the user's command.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use crate::driver::train::shell_command;
use rbolt_common::cleanup::{self, Watch};

#[derive(Clone, Copy, PartialEq)]
pub enum Printing {
    Shown,
    Hidden,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Status(ExitStatus),
    OutOfTime(Duration),
}

impl Ending {
    pub fn has_passed(self) -> bool {
        matches!(self, Self::Status(status) if status.success())
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Status(status) => status.fmt(out),
            Self::OutOfTime(limit) => write!(out, "stopped after {} s", limit.as_secs()),
        }
    }
}

pub fn run(
    command: &OsStr,
    program: &Path,
    limit: Duration,
    printing: Printing,
) -> io::Result<Ending> {
    let mut shell = match printing {
        Printing::Shown => shell_command(command, program),
        Printing::Hidden => {
            // A search makes a wrong program crash many times.
            let command = OsString::from_iter(["ulimit -S -c 0; ".as_ref(), command]);
            let mut shell = shell_command(&command, program);
            shell.stdout(Stdio::null()).stderr(Stdio::null());
            shell
        }
    };
    // Only the first run would get what a pipe holds.
    let mut child = shell.stdin(Stdio::null()).spawn()?;
    let group = child.id();
    let _watch = Watch::workload(group);
    let (sender, receiver) = mpsc::channel();
    let waiter = std::thread::Builder::new().spawn(move || sender.send(child.wait()));
    let ending = waiter.and_then(|_| match receiver.recv_timeout(limit) {
        Ok(status) => status.map(Ending::Status),
        Err(_) => Ok(Ending::OutOfTime(limit)),
    });
    // What one run leaves running would answer for the next one's program.
    cleanup::stop(group as i32, libc::SIGTERM);
    ending
}
