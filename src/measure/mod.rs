//! Runs programs to measure them: `rbolt record`, `rbolt compare`, and the workload of `--train`.

pub mod compare;
pub mod opened;
pub mod record;
pub mod shell;
pub mod workload;
