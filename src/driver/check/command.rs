//! One run of the user's command.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crate::measure::shell::shell_command;
use rbolt_common::cleanup::Family;

const POLL: Duration = Duration::from_millis(2);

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
    let (start, mut family) = (Instant::now(), Family::spawn(shell.stdin(Stdio::null()))?);
    let ending = loop {
        match family.status() {
            Some(status) => break Ending::Status(status),
            None if start.elapsed() > limit => break Ending::OutOfTime(limit),
            None => std::thread::sleep(POLL),
        }
    };
    // What one run leaves running would answer for the next one's program.
    family.stop();
    Ok(ending)
}
