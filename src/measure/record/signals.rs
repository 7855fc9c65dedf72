//! Lets a signal end the command instead of the recorder, so that the profile is still written.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

/// The last signal that the command has yet to get, or zero.
static PENDING: AtomicI32 = AtomicI32::new(0);
static HAS_COME: AtomicBool = AtomicBool::new(false);

extern "C" fn note(signal: libc::c_int, details: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes valid details to a handler installed with `SA_SIGINFO`.
    let is_from_terminal = unsafe { (*details).si_code } == libc::SI_KERNEL;
    HAS_COME.store(true, Ordering::Relaxed);
    // The terminal sends Ctrl-C to the command too, and a second one often means "give up".
    if !is_from_terminal || signal == libc::SIGHUP {
        PENDING.store(signal, Ordering::Relaxed);
    }
}

/// Catches the signals that ask a program to stop, but not one that is ignored, as under `nohup`.
/// A command gets the usual actions back at `exec`.
pub fn catch() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        // SAFETY: zeros are a valid `sigaction`, and the handler only stores to an atomic.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = note as *const () as libc::sighandler_t;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
}

/// Whether the recorder has been asked to stop.
pub fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}

/// Passes on a signal that was sent to the recorder. `child` must not have been waited for.
pub fn forward(child: i32) {
    let signal = PENDING.swap(0, Ordering::Relaxed);
    if signal != 0 {
        // SAFETY: `kill` has no preconditions, and until it is waited for the id is the child's.
        unsafe { libc::kill(child, signal) };
    }
}
