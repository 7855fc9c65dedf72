//! Times the phases of a run.

use std::time::{Duration, Instant};

pub struct Stopwatch {
    lap_start: Instant,
    laps: Vec<(&'static str, Duration)>,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self {
            lap_start: Instant::now(),
            laps: Vec::new(),
        }
    }

    /// Ends the phase that has been running, and names it.
    pub fn lap(&mut self, name: &'static str) {
        let now = Instant::now();
        self.laps
            .push((name, now - std::mem::replace(&mut self.lap_start, now)));
    }

    pub fn into_laps(self) -> Vec<(&'static str, Duration)> {
        self.laps
    }
}
