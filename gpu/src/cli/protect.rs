//! Keeps `rbolt structurize` from putting something else where code is, or is expected.
//!
//! Most tools that take a code object and `-o` write a code object. rbolt writes a listing, so a
//! command typed from habit would lose the code, or hand text to the next step of a build.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::code::spirv;
use crate::profile::extension;

const MACHINE_CODE_EXTENSIONS: [&str; 7] = ["co", "elf", "fatbin", "hipfb", "hsaco", "o", "so"];
const LISTING_EXTENSIONS: [&str; 5] = ["", "dot", "gv", "json", "txt"];
/// How much of a file tells whether it is text.
const SAMPLE_BYTES: u64 = 4096;

/// The output is a listing, or else SPIR-V.
pub fn protect_code(output: &Path, input: &Path, is_listing: bool) -> Result<()> {
    let (what, advice) = match is_listing {
        true => ("a listing", "name a .txt, .json or .dot file"),
        false => ("SPIR-V", "name a .spv file"),
    };
    let own = unversioned_extension(output);
    let is_like_input = own == extension(input) && !LISTING_EXTENSIONS.contains(&&*own);
    ensure!(
        !MACHINE_CODE_EXTENSIONS.contains(&&*own)
            && !(is_listing && (own == "spv" || is_like_input)),
        "the output is {what}, which a .{own} file would not be expected to hold; {advice}"
    );
    let mut start = Vec::new();
    if output.is_file()
        && let Ok(file) = File::open(output)
    {
        file.take(SAMPLE_BYTES).read_to_end(&mut start)?;
    }
    ensure!(
        is_text(&start) || (!is_listing && spirv::words(&start).is_some()),
        "{what} would replace this binary file; {advice}, or remove it first"
    );
    Ok(())
}

/// `so` for `librocrand.so.1.1`.
fn unversioned_extension(mut path: &Path) -> String {
    let is_number = |text: &OsStr| text.as_encoded_bytes().iter().all(u8::is_ascii_digit);
    while let Some(stem) = path.file_stem()
        && path.extension().is_some_and(is_number)
    {
        path = Path::new(stem);
    }
    extension(path)
}

/// The sample may end inside a character.
fn is_text(sample: &[u8]) -> bool {
    let is_damaged = str::from_utf8(sample).is_err_and(|error| error.error_len().is_some());
    !is_damaged && !sample.contains(&0)
}
