//! Alignment where it pays.
//!
//! A run of code that starts anywhere touches on average half a cache line more than one that starts a line. Padding
//! before a run that nothing falls into is never executed or fetched, so it costs only room in the pages. We pad when
//! the line fetches that it saves are worth that room.

use std::ops::Range;

pub const CACHE_LINE: u32 = 64;

/// Bytes that run together, and how often they are likely to be fetched anew.
pub type Heat = (Range<u32>, f32);

/// How often the lines that hold `run` are fetched, when it lies `shift` bytes on and its first line is fetched
/// `shared` times anyway.
fn fetches(run: &[Heat], shift: u32, shared: f32) -> f32 {
    let (mut total, mut line, mut most) = (0.0, shift / CACHE_LINE, shared);
    for (bytes, heat) in run.iter().filter(|(bytes, _)| !bytes.is_empty()) {
        let (first, last) = (
            (bytes.start + shift) / CACHE_LINE,
            (bytes.end - 1 + shift) / CACHE_LINE,
        );
        if first != line {
            total += std::mem::take(&mut most);
        }
        most = most.max(*heat);
        if last != first {
            total += most + heat * (last - first - 1) as f32;
            most = *heat;
        }
        line = last;
    }
    total + most - shared
}

/// How far to move `run`, which would start at `offset`. `price` is what a byte of room is worth in fetches.
pub fn padding(run: &[Heat], offset: u32, shared: f32, price: f32) -> u32 {
    let phase = offset % CACHE_LINE;
    let room = CACHE_LINE - phase;
    if phase != 0 && fetches(run, phase, shared) - fetches(run, 0, 0.0) > price * room as f32 {
        room
    } else {
        0
    }
}

/// How often the line in which `run` ends is fetched, if `run` starts at `offset`, in a line fetched `shared` times.
pub fn last_line_heat(run: &[Heat], offset: u32, shared: f32) -> f32 {
    let phase = offset % CACHE_LINE;
    let last_line =
        (phase + run.last().map_or(0, |(bytes, _)| bytes.end)) / CACHE_LINE * CACHE_LINE;
    let in_last_line = run
        .iter()
        .rev()
        .take_while(|(bytes, _)| phase + bytes.end > last_line);
    in_last_line
        .map(|&(_, heat)| heat)
        .fold(if phase > last_line { shared } else { 0.0 }, f32::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_moved_only_if_that_saves_enough() {
        let run = [(0..40, 100.0), (40..100, 1.0)];
        // From 30 the hot part spans two lines; from 20 it doesn't, and only the cold part's third line is at stake.
        assert_eq!(fetches(&run, 30, 0.0), 201.0);
        assert_eq!(fetches(&run, 0, 0.0), 101.0);
        assert_eq!(padding(&run, 30, 0.0, 1.0), 34);
        assert_eq!(padding(&run, 30, 0.0, 3.0), 0);
        assert_eq!(padding(&run, 20, 0.0, 0.001), 0);
        // The first line is fetched anyway, for the code before it.
        assert_eq!(padding(&run, 30, 100.0, 0.001), 0);
    }
}
