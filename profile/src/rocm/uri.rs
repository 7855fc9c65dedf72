//! The URIs by which ROCr names the code objects that it loads.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// A `file://` URI: a file, or a range of bytes in one.
#[derive(Debug, PartialEq, Eq)]
pub struct FileUri {
    pub path: PathBuf,
    pub offset: u64,
    pub size: Option<u64>,
}

impl FileUri {
    /// `None` for a `memory://` URI, and for one that is malformed.
    pub fn parse(uri: &str) -> Option<Self> {
        let rest = uri.strip_prefix("file://")?;
        let (path, range) = rest.split_once(['#', '?']).unwrap_or((rest, ""));
        let mut parsed = Self {
            path: OsString::from_vec(percent_decode(path)?).into(),
            offset: 0,
            size: None,
        };
        for parameter in range.split_terminator('&') {
            match parameter.split_once('=')? {
                ("offset", value) => parsed.offset = c_integer(value)?,
                ("size", value) => parsed.size = Some(c_integer(value)?),
                _ => {}
            }
        }
        Some(parsed)
    }
}

fn percent_decode(text: &str) -> Option<Vec<u8>> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}

fn c_integer(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None if text.starts_with('0') => u64::from_str_radix(text, 8).ok(),
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms() {
        for (uri, path, offset, size) in [
            ("file:///a/k.hsaco", "/a/k.hsaco", 0, None),
            (
                "file:///a%20b%23#offset=12288&size=8064",
                "/a b#",
                12288,
                Some(8064),
            ),
            ("file:///a?offset=0x10&size=010", "/a", 16, Some(8)),
        ] {
            let path = path.into();
            assert_eq!(FileUri::parse(uri), Some(FileUri { path, offset, size }));
        }
        for uri in [
            "memory://9#offset=0x1&size=2",
            "file:///a%2",
            "file:///a#offset=x",
        ] {
            assert_eq!(FileUri::parse(uri), None);
        }
    }
}
