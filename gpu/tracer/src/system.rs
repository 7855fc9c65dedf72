//! The few C library calls that the standard library doesn't wrap. The tracer is built without
//! other crates.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

type SignalMask = [u64; 16];
const SIG_SETMASK: c_int = 2;
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

unsafe extern "C" {
    pub safe fn atexit(handler: extern "C" fn()) -> c_int;
    safe fn gettid() -> c_int;
    fn pthread_sigmask(how: c_int, new: *const SignalMask, old: *mut SignalMask) -> c_int;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn write(file: c_int, bytes: *const c_void, length: usize) -> isize;
}

pub fn thread_id() -> u64 {
    thread_local!(static ID: Cell<c_int> = const { Cell::new(0) });
    if ID.get() == 0 {
        ID.set(gettid());
    }
    ID.get() as u64
}

/// A thread started in `start` inherits the mask, so it never takes a signal meant for the
/// application's own threads.
pub fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    let mut before: SignalMask = [0; 16];
    // SAFETY: both masks have the size of a `sigset_t`.
    unsafe { pthread_sigmask(SIG_SETMASK, &[u64::MAX; 16], &mut before) };
    let result = start();
    // SAFETY: as above.
    unsafe { pthread_sigmask(SIG_SETMASK, &before, null_mut()) };
    result
}

/// A function that the runtime exports, even if it was loaded privately, as Python loads it.
///
/// # Safety
/// `F` is the function's pointer type.
pub unsafe fn runtime_function<F>(name: &CStr) -> Option<F> {
    unsafe {
        let mut address = dlsym(null_mut(), name.as_ptr());
        if address.is_null() {
            let runtime = dlopen(c"libhsa-runtime64.so.1".as_ptr(), RTLD_LAZY | RTLD_NOLOAD);
            address = dlsym(runtime, name.as_ptr());
        }
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// Writes memory that the application may have unmapped: the kernel reads it, and reports a fault
/// as an error.
pub fn write_memory(file: &File, mut address: u64, length: u64) -> io::Result<()> {
    let end = address.saturating_add(length);
    while address < end {
        // SAFETY: this process never reads through the pointer.
        match unsafe {
            write(
                file.as_raw_fd(),
                address as *const c_void,
                (end - address) as usize,
            )
        } {
            written @ 1.. => address += written as u64,
            _ => return Err(io::Error::last_os_error()),
        }
    }
    Ok(())
}
