//! x86-64, decoded with iced.

mod abi;
mod address_uses;
mod decode;
mod fields;
mod liveness;
mod returned_flags;
mod routines;
mod sweep;
mod symbolic;
mod system_calls;
mod walk;

use std::ops::Range;

use super::{Abi, Isa, Outline};
use crate::verify::Checked;
use crate::verify::census::{Ending, Sweep};
use crate::verify::counterparts::Findings;
use crate::verify::frames::FrameIndex;
use crate::verify::huge_heap::{Hook, Means};
use crate::verify::image::Image;
use crate::verify::old_bytes::{Field, FieldKind, Region};
use crate::verify::pointers::AddressUse;
use crate::verify::routines::Runtime;
use crate::verify::walk::{Files, check_all};

pub struct X86_64;

impl Isa for X86_64 {
    fn abi(&self) -> &'static Abi {
        &abi::ABI
    }

    fn outline(&self, code: &[u8], address: u64) -> Outline {
        decode::outline(&decode::decoder(code, address).decode())
    }

    fn sweep(&self, code: &[u8], address: u64, sweep: &mut Sweep) -> Ending {
        sweep::sweep(code, address, sweep)
    }

    fn takes_address(&self, old: &Image, place: u64) -> bool {
        fields::may_be_in_lea(old, place)
    }

    fn address_use(&self, old: &Image, address: u64) -> AddressUse {
        address_uses::worst(old, address)
    }

    fn jump_target(&self, code: &[u8], address: u64) -> Option<u64> {
        fields::target_after(&[fields::JMP], code, address)
    }

    fn field_at(&self, kind: FieldKind, region: &Region, start: usize) -> Option<Field> {
        fields::field_at(kind, region, start)
    }

    fn check_start_up(
        &self,
        _: &Image,
        new: &Image,
        code: Range<u64>,
        next: u64,
        means: &Means,
    ) -> Checked {
        routines::check_start_up(new, code, next, means)
    }

    fn check_hook(
        &self,
        old: &Image,
        new: &Image,
        code: Range<u64>,
        hook: &Hook,
        means: &Means,
    ) -> Checked {
        routines::check_hook(old, new, code, hook, means)
    }

    fn check_runtime(
        &self,
        frames: &FrameIndex,
        code: Range<u64>,
        counters: Range<u64>,
    ) -> Checked<Runtime> {
        routines::check_runtime(frames, code, counters)
    }

    fn past_check(&self, new: &Image, runtime: &Runtime, address: u64) -> Option<u64> {
        routines::past_check(new, runtime, address)
    }

    fn check_copies(&self, files: &Files) -> Checked<Findings> {
        let liveness = liveness::Liveness::new(files);
        let findings = check_all(files, |walk| walk::Walker::new(walk, &liveness))?;
        returned_flags::check(files.old, files.census, &liveness)?;
        Ok(findings)
    }
}
