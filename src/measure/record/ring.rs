//! The ring buffer in which the kernel leaves an event's records.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

/// Sizes to try, after the control page. The second is all that the kernel's default settings
/// grant a user for each processor, and the last lets several recordings share that.
const SIZES: [usize; 4] = [1 << 21, 1 << 19, 1 << 18, 1 << 16];
/// Of `data_head` and `data_tail` in the control page.
const HEAD_OFFSET: usize = 1024;
const TAIL_OFFSET: usize = 1032;

pub struct Ring {
    pub event: File,
    memory: MmapRaw,
    size: usize,
}

impl Ring {
    /// Maps buffers of the largest size that all of `events` can have.
    pub fn map_all(events: &[File]) -> io::Result<Vec<Self>> {
        let map_all = |size| events.iter().map(|event| Self::map(event, size)).collect();
        let first: io::Result<Vec<Self>> = map_all(SIZES[0]);
        (SIZES[1..].iter()).fold(first, |rings, &size| rings.or_else(|_| map_all(size)))
    }

    fn map(event: &File, size: usize) -> io::Result<Self> {
        // SAFETY: `sysconf` has no preconditions.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        Ok(Self {
            event: event.try_clone()?,
            memory: MmapOptions::new().len(page_size + size).map_raw(event)?,
            size,
        })
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both positions are aligned words in the control page, which lives as long as
        // `self`, and the kernel too reads and writes them atomically.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// From 0 to 1.
    pub fn fullness(&self) -> f64 {
        let [head, tail] =
            [HEAD_OFFSET, TAIL_OFFSET].map(|offset| self.position(offset).load(Ordering::Relaxed));
        head.saturating_sub(tail) as f64 / self.size as f64
    }

    /// Moves the waiting records to the end of `records`.
    pub fn drain(&mut self, records: &mut Vec<u8>) {
        let head = self.position(HEAD_OFFSET).load(Ordering::Acquire);
        let mut tail = self.position(TAIL_OFFSET).load(Ordering::Relaxed);
        while tail < head {
            let start = tail as usize % self.size;
            let length = (self.size - start).min((head - tail) as usize);
            let offset = self.memory.len() - self.size + start;
            // SAFETY: the piece is within the mapping, and the kernel leaves the bytes between the
            // tail and the head alone until the tail is stored.
            records.extend(unsafe {
                std::slice::from_raw_parts(self.memory.as_ptr().add(offset), length)
            });
            tail += length as u64;
        }
        self.position(TAIL_OFFSET).store(tail, Ordering::Release);
    }
}
