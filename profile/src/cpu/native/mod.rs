//! rbolt's own formats: profiles, and the counter files of instrumented programs.
