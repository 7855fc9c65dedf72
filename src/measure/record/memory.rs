//! Reads the memory of running processes, and keeps it for a short time.

use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// How much is read at once, and how much more, so that an instruction or a value needs only one line.
const LINE_SIZE: u64 = 1024;
const OVERLAP: u64 = 15;

pub struct Memory {
    /// By process and address, where each line is in `bytes`.
    lines: FxHashMap<(u32, u64), Range<usize>>,
    bytes: Vec<u8>,
    emptied: Instant,
}

/// Appends as much of a line as can be read.
fn read_line(process: u32, start: u64, bytes: &mut Vec<u8>) -> Range<usize> {
    let piece = |start: u64, length: u64| libc::iovec {
        iov_base: start as *mut _,
        iov_len: length as usize,
    };
    let first = bytes.len();
    bytes.resize(first + (LINE_SIZE + OVERLAP) as usize, 0);
    let own = piece(bytes[first..].as_mut_ptr() as u64, LINE_SIZE + OVERLAP);
    // In two pieces, as the next page may be missing.
    let theirs = [
        piece(start, LINE_SIZE),
        piece(start.wrapping_add(LINE_SIZE), OVERLAP),
    ];
    // SAFETY: the kernel writes only to the new bytes, and checks the other addresses itself.
    let length = unsafe { libc::process_vm_readv(process as _, &own, 1, theirs.as_ptr(), 2, 0) };
    bytes.truncate(first + length.max(0) as usize);
    first..bytes.len()
}

impl Memory {
    pub fn new() -> Self {
        Self {
            lines: FxHashMap::default(),
            bytes: Vec::new(),
            emptied: Instant::now(),
        }
    }

    /// Forgets everything, if some of it may be older than `age`.
    pub fn expire(&mut self, age: Duration) {
        if self.emptied.elapsed() > age {
            self.lines.clear();
            self.bytes.clear();
            self.emptied = Instant::now();
        }
    }

    /// Some of the bytes from `address` on. There are none if the process has ended or may not be read.
    pub fn at(&mut self, process: u32, address: u64) -> &[u8] {
        let start = address - address % LINE_SIZE;
        let line = (self.lines.entry((process, start)))
            .or_insert_with(|| read_line(process, start, &mut self.bytes));
        (self.bytes[line.clone()].get((address - start) as usize..)).unwrap_or_default()
    }
}
