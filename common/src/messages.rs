//! What a command prints, and how much: results on standard output, all else on standard error.

use std::env;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::builder::styling::{AnsiColor, Style};

use crate::text::printable;

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_display_order = 1000, next_help_heading = None::<&str>)]
pub struct Verbosity {
    /// Print no progress and no summary; warnings, errors and what was asked for remain
    #[arg(short, long, global = true, overrides_with = "quiet")]
    quiet: bool,
    /// Print progress even off a terminal, and how long each phase took
    #[arg(short, long, global = true, overrides_with = "verbose")]
    verbose: bool,
}

static HAS_WARNED: AtomicBool = AtomicBool::new(false);
static VERBOSITY: OnceLock<Verbosity> = OnceLock::new();

impl Verbosity {
    /// The first call decides.
    pub fn set(self) {
        VERBOSITY.get_or_init(|| self);
    }

    pub fn quiet() -> Self {
        Self {
            quiet: true,
            verbose: false,
        }
    }
}

pub fn is_quiet() -> bool {
    VERBOSITY.get().is_some_and(|verbosity| verbosity.quiet)
}

pub fn is_verbose() -> bool {
    VERBOSITY
        .get()
        .is_some_and(|verbosity| verbosity.verbose && !verbosity.quiet)
}

pub fn error(message: &str) {
    tell("error", AnsiColor::Red, message);
}

pub fn has_warned() -> bool {
    HAS_WARNED.load(Ordering::Relaxed)
}

pub fn warn(message: &str) {
    HAS_WARNED.store(true, Ordering::Relaxed);
    tell("warning", AnsiColor::Yellow, message);
}

pub fn note(message: &str) {
    if !is_quiet() {
        tell("note", AnsiColor::Cyan, message);
    }
}

/// Says what a long command is doing, if someone is watching.
pub fn progress(message: &str) {
    if is_verbose() || (io::stderr().is_terminal() && !is_quiet()) {
        tell("step", AnsiColor::Green, message);
    }
}

fn tell(level: &str, colour: AnsiColor, message: &str) {
    let has_colour = io::stderr().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_some_and(|name| name != "dumb");
    let style = match has_colour {
        true => colour.on_default().bold(),
        false => Style::new(),
    };
    // In one write, so that the lines of a parallel build don't mix.
    let line = format!("rbolt: {style}{level}:{style:#} {}\n", printable(message));
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Prints what a command that writes a file has done.
pub fn summarize(
    write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>,
) -> io::Result<()> {
    match is_quiet() {
        true => Ok(()),
        false => print(write),
    }
}

/// Writes results to standard output. A reader that stops early, as `head` does, is no error.
pub fn print(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
