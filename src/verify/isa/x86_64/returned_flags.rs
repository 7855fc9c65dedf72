//! Proves that no code of the input reads the flags that a call comes back with, where added code counts on that.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::decode::{Reader, outline};
use super::liveness::Liveness;
use crate::verify::Checked;
use crate::verify::census::Census;
use crate::verify::image::Image;

/// Call once the walk has asked all its questions of `liveness`.
pub fn check(old: &Image, census: &Census, liveness: &Liveness) -> Checked {
    let Some(place) = liveness.counts_on_returns() else {
        return Ok(());
    };
    let find_reader = |code: &Range<u64>| {
        let (mut reader, mut harmless) = (Reader::new(old), FxHashSet::default());
        let mut lines = Reader::new(old);
        let mut calls = census.calls(code.clone()).map(|start| lines.decode(start));
        calls.find(|call| {
            call.next_ip() < code.end
                && !liveness.ignores_returned_flags(&mut reader, call.next_ip(), &mut harmless)
                && census.may_return(&outline(call))
        })
    };
    let code = census.functions().par_iter().chain(&census.stray_calls);
    match code.find_map_first(find_reader) {
        Some(call) => Err(format!(
            "the code before the copy of {place:#x} changes flags that may be live after the call at {:#x}",
            call.ip()
        )),
        None => Ok(()),
    }
}
