//! LLVM's way with a command line: one dash or two, empty arguments, and `@FILE`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, ensure};
use rbolt_common::files::Files;

/// A file that names itself would never end.
const NESTING_LIMIT: usize = 16;

/// If `word` is an option: its name, and whether it has a value attached.
pub fn option_name(word: &OsStr) -> Option<(&str, bool)> {
    let text = word.as_bytes().strip_prefix(b"-")?;
    let text = text.strip_prefix(b"-").unwrap_or(text);
    let name = text.split(|&byte| byte == b'=').next()?;
    let has_value = name.len() < text.len();
    Some((str::from_utf8(name).ok()?, has_value)).filter(|_| !name.is_empty())
}

/// Spells every option as clap does, `--name` or `--name=value`, and drops empty arguments.
pub fn normalize(words: Vec<OsString>, needs_value: impl Fn(&str) -> bool) -> Vec<OsString> {
    let (mut words, mut result) = (words.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        if word == "--" {
            result.push(word);
            result.extend(words.by_ref());
        } else if let Some((name, has_value)) = option_name(&word) {
            let mut option = OsString::from(if word.as_bytes()[1] == b'-' { "" } else { "-" });
            option.push(&word);
            if let Some(value) = (!has_value && needs_value(name))
                .then(|| words.next())
                .flatten()
            {
                option.push("=");
                option.push(value);
            }
            result.push(option);
        } else if !word.is_empty() {
            result.push(word);
        }
    }
    result
}

/// Puts the words of each `@FILE` in its place, and notes it in `files`.
pub fn expand_files(words: Vec<OsString>, files: &mut Files) -> anyhow::Result<Vec<OsString>> {
    expand(words, files, 0)
}

fn expand(words: Vec<OsString>, files: &mut Files, depth: usize) -> anyhow::Result<Vec<OsString>> {
    let mut result = Vec::new();
    for word in words {
        let Some(path) = word.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes) else {
            result.push(word);
            continue;
        };
        let shown = path.display();
        ensure!(depth < NESTING_LIMIT, "{shown}: it includes itself");
        let text = read_text(path)?;
        files.reads(path.as_ref(), "the file of arguments");
        result.extend(expand(split(&text), files, depth + 1)?);
    }
    Ok(result)
}

/// A file of arguments, without its byte order mark.
pub fn read_text(path: &OsStr) -> anyhow::Result<Vec<u8>> {
    let shown = path.display();
    let text = std::fs::read(path).with_context(|| format!("{shown}: can't read it"))?;
    ensure!(!text.contains(&0), "{shown}: it is not UTF-8 text");
    Ok(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text).to_vec())
}

/// White space parts words, but not in quotes or after a backslash.
fn split(text: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.get_or_insert_default().extend(bytes.next()),
            b'"' | b'\'' if quote.is_none_or(|open| open == byte) => {
                quote = quote.xor(Some(byte));
                word.get_or_insert_default();
            }
            _ if byte.is_ascii_whitespace() && quote.is_none() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    words.into_iter().map(OsString::from_vec).collect()
}
