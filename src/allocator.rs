//! The command's allocator: mimalloc, as a sixth of a long run goes to the system's otherwise.
//!
//! mimalloc gives each size of table a region of its own, in huge pages, so a run that needs three megabytes would
//! spend a third of its time having thirty zeroed. The first tables are therefore packed into one *pool*. A run that
//! outgrows the pool never uses it again.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, PoisonError};

use mimalloc::MiMalloc;

/// The pool is given out in runs of these. mimalloc packs smaller things well.
const UNIT: usize = 1 << 10;
const UNITS: usize = 8 << 10;
/// The search for room is linear, so more runs than this outgrow the pool too.
const MOST_RUNS: usize = 512;
const HUGE_PAGE: usize = 2 << 20;

pub struct Allocator {
    /// Null until the first table.
    pool: AtomicPtr<u8>,
    /// For the first unit of each run that is in use, the run's length; otherwise 0.
    runs: Mutex<[u16; UNITS]>,
    is_outgrown: AtomicBool,
}

impl Allocator {
    pub const fn new() -> Self {
        Self {
            pool: AtomicPtr::new(ptr::null_mut()),
            runs: Mutex::new([0; UNITS]),
            is_outgrown: AtomicBool::new(false),
        }
    }

    fn suits(&self, layout: Layout) -> bool {
        layout.size() > UNIT && layout.align() <= UNIT && !self.is_outgrown.load(Relaxed)
    }

    /// The lowest room that fits, so that few pages are touched. A thread never waits for it.
    #[cold]
    fn take(&self, layout: Layout) -> Option<*mut u8> {
        let mut runs = self.runs.try_lock().ok()?;
        if self.pool.load(Relaxed).is_null() {
            self.pool.store(map_pool(), Relaxed);
        }
        let (pool, length) = (self.pool.load(Relaxed), layout.size().div_ceil(UNIT));
        let mut start = 0;
        for _ in 0..MOST_RUNS {
            let Some(room) = runs.get(start..start + length).filter(|_| !pool.is_null()) else {
                break;
            };
            let Some(used) = room.iter().position(|&run| run != 0) else {
                runs[start] = length as u16;
                return Some(pool.wrapping_add(start * UNIT));
            };
            start += used + usize::from(room[used]);
        }
        self.is_outgrown.store(true, Relaxed);
        None
    }

    /// Resizes the run at `unit` where it lies, if there is room.
    #[cold]
    fn resize(&self, unit: usize, size: usize) -> bool {
        let mut runs = self.runs.lock().unwrap_or_else(PoisonError::into_inner);
        let length = size.div_ceil(UNIT);
        let rest = runs.get(unit + 1..unit + length);
        let fits = size > UNIT && rest.is_some_and(|rest| rest.iter().all(|&run| run == 0));
        if fits {
            runs[unit] = length as u16;
        }
        fits
    }

    /// The unit at which `block` starts, if it is the pool's.
    fn unit_of(&self, block: *mut u8, layout: Layout) -> Option<usize> {
        if layout.size() <= UNIT {
            return None;
        }
        let pool = self.pool.load(Relaxed);
        let unit = block.addr().wrapping_sub(pool.addr()) / UNIT;
        (unit < UNITS && !pool.is_null()).then_some(unit)
    }
}

/// Null if there is no room.
fn map_pool() -> *mut u8 {
    let (size, access) = (UNIT * UNITS, libc::PROT_READ | libc::PROT_WRITE);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new, and the advice is for a part of it.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), size + HUGE_PAGE, access, flags, -1, 0);
        if start == libc::MAP_FAILED {
            return ptr::null_mut();
        }
        let pool = start.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        libc::madvise(pool, size, libc::MADV_HUGEPAGE);
        pool.cast()
    }
}

// SAFETY: the pool is never freed, and `runs` gives each of its units to one block at a time. A block is freed by
// whichever made it, which its address tells: whoever holds one of the pool's has seen the pool's address stored.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.suits(layout)
            && let Some(block) = self.take(layout)
        {
            return block;
        }
        // SAFETY: the caller's promise.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if self.suits(layout)
            && let Some(block) = self.take(layout)
        {
            // SAFETY: the block has this size.
            unsafe { block.write_bytes(0, layout.size()) };
            return block;
        }
        // SAFETY: the caller's promise.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match self.unit_of(block, layout) {
            Some(unit) => self.runs.lock().unwrap_or_else(PoisonError::into_inner)[unit] = 0,
            // SAFETY: mimalloc made it.
            None => unsafe { MiMalloc.dealloc(block, layout) },
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that `block` has `layout`, and that `size` is valid for its alignment.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(size, layout.align());
            match self.unit_of(block, layout) {
                Some(unit) if self.resize(unit, size) => return block,
                None if !self.suits(new_layout) => return MiMalloc.realloc(block, layout, size),
                _ => {}
            }
            let new = self.alloc(new_layout);
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            new
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Makes, resizes and frees blocks, each filled with a byte of its own. Gives how many were the pool's.
    fn churn(allocator: &Allocator, seed: u64, largest: usize) -> usize {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut blocks, mut pooled) = ([None::<(*mut u8, Layout)>; 32], 0);
        for _ in 0..1000 {
            let slot = random.random_range(0..blocks.len());
            let size = (random.random_range(0..largest) >> random.random_range(0..8)) + 1;
            let mark = (32 * seed as usize + slot) as u8;
            // SAFETY: each block is used within its size, and freed once with its layout.
            unsafe {
                let holds =
                    |block, size, byte| std::slice::from_raw_parts(block, size) == vec![byte; size];
                let (block, alignment) = match blocks[slot].take() {
                    Some((block, layout)) if random.random() => {
                        assert!(holds(block, layout.size(), mark));
                        allocator.dealloc(block, layout);
                        continue;
                    }
                    Some((block, layout)) => {
                        let block = allocator.realloc(block, layout, size);
                        assert!(holds(block, size.min(layout.size()), mark));
                        (block, layout.align())
                    }
                    None => {
                        let alignment = 1 << random.random_range(0..13);
                        let layout = Layout::from_size_align(size, alignment).unwrap();
                        let block = allocator.alloc_zeroed(layout);
                        assert!(holds(block, size, 0));
                        (block, alignment)
                    }
                };
                assert!(block.addr().is_multiple_of(alignment));
                block.write_bytes(mark, size);
                let layout = Layout::from_size_align(size, alignment).unwrap();
                pooled += usize::from(allocator.unit_of(block, layout).is_some());
                blocks[slot] = Some((block, layout));
            }
        }
        pooled
    }

    #[test]
    fn threads_reuse_the_pool_and_blocks_keep_their_bytes() {
        let allocator = &Allocator::new();
        std::thread::scope(|scope| {
            for seed in 0..3 {
                scope.spawn(move || churn(allocator, seed, 64 << 10));
            }
        });
        assert!(churn(allocator, 3, 64 << 10) > 100);
        assert!(!allocator.is_outgrown.load(Relaxed));
    }

    #[test]
    fn many_small_tables_outgrow_the_pool() {
        let (allocator, layout) = (Allocator::new(), Layout::new::<[u8; 2 * UNIT]>());
        let taken = std::iter::from_fn(|| allocator.take(layout));
        assert_eq!(taken.count(), MOST_RUNS);
        assert!(!allocator.suits(layout));
    }

    #[test]
    fn blocks_keep_their_bytes_when_the_pool_is_outgrown() {
        let allocator = &Allocator::new();
        assert!(churn(allocator, 0, 3 << 20) > 0);
        assert!(allocator.is_outgrown.load(Relaxed));
        assert_eq!(churn(allocator, 1, 64 << 10), 0);
    }
}
