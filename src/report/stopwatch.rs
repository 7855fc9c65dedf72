//! Times the phases of a run.

use std::time::{Duration, Instant};

/// A run that has taken this long says how far it is.
const LONG: Duration = Duration::from_secs(1);

pub struct Stopwatch {
    progress: Option<fn(&str)>,
    lap_start: Instant,
    laps: Vec<(&'static str, Duration)>,
}

impl Stopwatch {
    pub fn start(progress: Option<fn(&str)>) -> Self {
        Self {
            progress,
            lap_start: Instant::now(),
            laps: Vec::new(),
        }
    }

    /// Ends the phase that has been running, and names it.
    pub fn lap(&mut self, name: &'static str) {
        let now = Instant::now();
        self.laps
            .push((name, now - std::mem::replace(&mut self.lap_start, now)));
        let total: Duration = self.laps.iter().map(|&(_, time)| time).sum();
        if let Some(progress) = self.progress.filter(|_| total > LONG) {
            progress(&format!("{name}: done after {:.1} s", total.as_secs_f64()));
        }
    }

    pub fn into_laps(self) -> Vec<(&'static str, Duration)> {
        self.laps
    }
}
