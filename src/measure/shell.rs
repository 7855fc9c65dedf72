//! The user's commands, in which `{}` stands for a program or a folder.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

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
