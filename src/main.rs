use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{c_int, c_long};

use mimalloc::MiMalloc;

/// With the system's allocator, a sixth of a long run goes to allocating. And a failure would abort the process, where
/// this reports it.
struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn granted(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        rbolt_common::cleanup::out_of_memory();
    }
    memory
}

// SAFETY: each call is passed on as it is.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { MiMalloc.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(memory, layout) }
    }
}

/// By default, freed memory stays with the process for a second, which is much of a run and adds a third to its peak.
/// Only whole huge pages go back, as splitting one costs hundreds of faults.
fn give_memory_back_soon() {
    // From `mi_option_t`, whose numbers never change.
    const PURGE_DELAY_IN_MS: c_int = 15;
    const LEAST_PURGE_IN_KIB: c_int = 44;
    unsafe extern "C" {
        fn mi_option_set_default(option: c_int, value: c_long);
    }
    // SAFETY: no other thread runs yet, and mimalloc ignores an option that it doesn't have.
    unsafe {
        mi_option_set_default(PURGE_DELAY_IN_MS, 10);
        mi_option_set_default(LEAST_PURGE_IN_KIB, 2048);
    }
}

fn main() -> std::process::ExitCode {
    give_memory_back_soon();
    rbolt::cli::main()
}
