//! Opens a file that may be compressed, telling the compression from its content.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

const BUFFER_SIZE: usize = 1 << 16;

/// Streams the content of `path`, which is plain, gzip or zstd.
pub fn open(path: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    let mut file = BufReader::with_capacity(BUFFER_SIZE, File::open(path)?);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => {
            let plain = flate2::bufread::MultiGzDecoder::new(file);
            Box::new(BufReader::with_capacity(BUFFER_SIZE, plain))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            let plain = zstd::Decoder::with_buffer(file)?;
            Box::new(BufReader::with_capacity(BUFFER_SIZE, plain))
        }
        _ => Box::new(file),
    })
}
