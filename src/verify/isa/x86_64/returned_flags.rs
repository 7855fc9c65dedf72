//! Proves that no code of the input reads the flags that a call comes back with, where added code counts on that.

use std::ops::Range;

use iced_x86::Mnemonic;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::decode::{decoder, outline};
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
        let mut harmless = FxHashSet::default();
        let mut instructions = decoder(old.range(code.clone())?, code.start).into_iter();
        instructions.find(|call| {
            call.mnemonic() == Mnemonic::Call
                && call.next_ip() < code.end
                && !liveness.ignores_returned_flags(call.next_ip(), &mut harmless)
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
