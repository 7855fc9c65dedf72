//! Makes a profile in one step: instruments the program, and runs the user's workload on it.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail};
use tempfile::{TempDir, TempPath};

use crate::counts::plan::FOLDER_VARIABLE;
use crate::driver::instrument::instrument;
use crate::driver::options::Options;
use rbolt_common::cleanup::{self, Watch};

/// The counts of a training run. They are removed when it is dropped.
pub struct Training {
    folder: TempDir,
    _watch: Watch,
}

impl Training {
    /// `place` is where the instrumented file goes, if not beside `input`. `progress` hears of each step.
    pub fn run(
        input: &Path,
        command: &OsStr,
        place: Option<&Path>,
        options: &Options,
        progress: impl Fn(&str),
    ) -> anyhow::Result<Self> {
        let folder =
            TempDir::with_prefix("rbolt-train-").context("can't make a temporary folder")?;
        let training = Self {
            _watch: Watch::path(folder.path()),
            folder,
        };
        let program = training.reserve_name(input, place)?;
        let _watch = Watch::path(&program);
        progress(&format!("instrumenting {}", input.display()));
        instrument(
            input,
            &program,
            &training.profile(),
            &options.skip_functions,
            !options.skip_verification,
        )?;
        progress("running the workload");
        run_workload(command, &program)?;
        if !training.profile().exists() {
            bail!(
                "the workload never ran the instrumented program; name it in the command with {{}} or $RBOLT_APP"
            );
        }
        progress("optimizing");
        Ok(training)
    }

    pub fn profile(&self) -> PathBuf {
        self.folder.path().join("profile")
    }

    /// Beside the original, the program finds what it looks for by its own path.
    fn reserve_name(&self, input: &Path, place: Option<&Path>) -> anyhow::Result<TempPath> {
        let reserve = |path: &Path| -> io::Result<TempPath> {
            std::fs::File::create_new(path)?;
            TempPath::try_from_path(std::path::absolute(path)?)
        };
        if let Some(place) = place {
            return reserve(place).with_context(|| {
                format!("{}: can't put the instrumented file there", place.display())
            });
        }
        let real = input
            .canonicalize()
            .with_context(|| format!("{}: can't read it", input.display()))?;
        let elsewhere = self
            .folder
            .path()
            .join(real.file_name().unwrap_or(OsStr::new("program")));
        reserve(&real.with_added_extension(format!("rbolt-{}", std::process::id())))
            .or_else(|_| reserve(&elsewhere))
            .context("can't make a temporary file")
    }
}

/// A shell that runs `command`, in which `{}` and `$RBOLT_APP` name `program`.
pub fn shell_command(command: &OsStr, program: &Path) -> Command {
    let mut shell = Command::new("sh");
    shell
        .arg("-c")
        .arg(name_program(command.as_bytes()))
        .env("RBOLT_APP", program);
    // In a group of its own, all of it can be stopped; but then a read from the terminal would suspend it.
    shell.process_group(0);
    if io::stdin().is_terminal() {
        shell.stdin(Stdio::null());
    }
    shell
}

fn run_workload(command: &OsStr, program: &Path) -> anyhow::Result<()> {
    let mut child = shell_command(command, program)
        .env_remove(FOLDER_VARIABLE)
        .spawn()
        .context("can't start sh to run the workload")?;
    let _watch = Watch::workload(child.id());
    let status = child.wait().context("can't wait for the workload")?;
    // A server that it started would run on from a file that is about to be removed.
    cleanup::stop(child.id() as i32, libc::SIGTERM);
    if !status.success() {
        bail!(
            "the workload failed ({status}), so nothing was optimized; if it succeeds with the original program, --shuffle 1 --check with the same command finds the functions to skip"
        );
    }
    Ok(())
}

/// Replaces each `{}` with the variable, quoted to suit its place, so that no character of the path is ever code.
fn name_program(command: &[u8]) -> OsString {
    let (mut result, mut quote, mut rest) = (Vec::new(), None, command);
    loop {
        let taken = match (rest, quote) {
            ([], _) => return OsString::from_vec(result),
            ([b'{', b'}', after @ ..], _) => {
                result.extend(
                    match quote {
                        None => r#""$RBOLT_APP""#,
                        Some(b'"') => "${RBOLT_APP}",
                        Some(_) => r#"'"$RBOLT_APP"'"#,
                    }
                    .bytes(),
                );
                rest = after;
                continue;
            }
            ([b'\\', _, ..], None | Some(b'"')) => 2,
            ([mark @ (b'"' | b'\''), ..], _) if quote.is_none_or(|open| open == *mark) => {
                quote = quote.xor(Some(*mark));
                1
            }
            _ => 1,
        };
        result.extend(&rest[..taken]);
        rest = &rest[taken..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_stays_one_word_in_any_quotes() {
        let path = "a b'\"$(false)";
        let script = name_program(br#"printf '%s|' {} "<{}>" '[{}]' \"{}"#);
        let output = Command::new("sh")
            .arg("-c")
            .arg(script)
            .env("RBOLT_APP", path)
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            format!("{path}|<{path}>|[{path}]|\"{path}|")
        );
    }
}
