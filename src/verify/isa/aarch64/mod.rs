//! AArch64. Where the rewriter knows an instruction's registers by masks, this asks disarm64's table of opcodes.

mod address_uses;
mod decode;
mod effects;
mod errata;
mod far;
mod liveness;
mod routines;
mod sweep;
mod symbolic;
mod walk;

use std::ops::Range;

use goblin::elf::{header, reloc};

use self::decode::{Instruction, LINK, SIZE, SP};
use self::far::Far;
use super::{Abi, FarPatch, Isa, Outline};
use crate::verify::Checked;
use crate::verify::census::{Ending, Sweep};
use crate::verify::counterparts::Findings;
use crate::verify::frames::FrameIndex;
use crate::verify::huge_heap::{Hook, Means};
use crate::verify::image::Image;
use crate::verify::old_bytes::{Field, FieldKind, Region};
use crate::verify::pointers::AddressUse;
use crate::verify::relocations::RelocationKind;
use crate::verify::routines::Runtime;
use crate::verify::walk::{Files, check_all};

/// The four forms of `bti`, then `paciasp` and `pacibsp`.
const MARKS: [&[u8]; 6] = [
    &[0x1f, 0x24, 0x03, 0xd5],
    &[0x5f, 0x24, 0x03, 0xd5],
    &[0x9f, 0x24, 0x03, 0xd5],
    &[0xdf, 0x24, 0x03, 0xd5],
    &[0x3f, 0x23, 0x03, 0xd5],
    &[0x7f, 0x23, 0x03, 0xd5],
];

static ABI: Abi = Abi {
    name: "AArch64",
    machine: header::EM_AARCH64,
    page_size: 64 << 10,
    least_page_size: 4 << 10,
    finds_all_addresses: false,
    link_register: Some(LINK as u16),
    stack_pointer: SP as u16,
    jump_size: SIZE,
    branch_marks: MARKS.split_at(4).0,
    kept_marks: &MARKS,
    filler: &[0xd4; 4],
    relocation_kind,
    distance_bias: 0,
};

fn relocation_kind(number: u32) -> RelocationKind {
    match number {
        reloc::R_AARCH64_RELATIVE => RelocationKind::Relative,
        reloc::R_AARCH64_IRELATIVE => RelocationKind::Resolved,
        reloc::R_AARCH64_GLOB_DAT => RelocationKind::Slot,
        reloc::R_AARCH64_ABS64 => RelocationKind::Absolute64,
        _ => RelocationKind::Other,
    }
}

pub struct AArch64;

impl Isa for AArch64 {
    fn abi(&self) -> &'static Abi {
        &ABI
    }

    fn outline(&self, code: &[u8], address: u64) -> Outline {
        let outline = Instruction::new(code, address).outline();
        Outline {
            end: address + SIZE.min(code.len() as u64),
            ..outline
        }
    }

    fn sweep(&self, code: &[u8], address: u64, sweep: &mut Sweep) -> Ending {
        sweep::sweep(code, address, sweep)
    }

    fn takes_address(&self, _: &Image, _: u64) -> bool {
        true
    }

    fn address_use(&self, old: &Image, address: u64) -> AddressUse {
        address_uses::worst(old, address)
    }

    fn jump_target(&self, code: &[u8], address: u64) -> Option<u64> {
        let jump = Instruction::new(code, address);
        jump.far_target().filter(|_| !jump.is_call())
    }

    fn far_patch(&self, old: &Image, new: &Image, address: u64) -> Option<FarPatch> {
        far::patch(old, new, address)
    }

    fn far_exit(&self, old: &Image, new: &Image, address: u64) -> Option<u64> {
        let jump = Far::read_jump(new, address)?;
        jump.check(old, new).is_ok().then_some(jump.target)
    }

    fn field_at(&self, kind: FieldKind, region: &Region, start: usize) -> Option<Field> {
        let [old, new] = [region.old, region.new]
            .map(|it| Instruction::new(&it[start..], region.address + start as u64));
        (matches!(kind, FieldKind::Branch) && old.is_call() == new.is_call()).then_some(())?;
        Some(Field {
            size: SIZE as usize,
            old: old.far_target()?,
            new: new.far_target()?,
        })
    }

    fn check_start_up(
        &self,
        old: &Image,
        new: &Image,
        code: Range<u64>,
        next: u64,
        means: &Means,
    ) -> Checked {
        errata::check(new, code.clone())?;
        routines::check_start_up(old, new, code, next, means)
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
        errata::check(frames.image, code.clone())?;
        routines::check_runtime(frames, code, counters)
    }

    fn past_check(&self, new: &Image, runtime: &Runtime, address: u64) -> Option<u64> {
        routines::past_check(new, runtime, address)
    }

    fn check_copies(&self, files: &Files) -> Checked<Findings> {
        check_all(files, walk::Walker::new)
    }
}
