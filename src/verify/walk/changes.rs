//! The ways in which a new instruction may differ from its origin.

use goblin::elf::dynamic::{DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELASZ};
use goblin::elf::program_header::PT_GNU_RELRO;
use goblin::elf::reloc::R_X86_64_RELATIVE;
use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::{Pair, Walker, differs};
use crate::verify::Checked;
use crate::verify::image::Image;

/// The words of the GOT that are read-only while the program runs and that no symbol's binding decides.
pub fn constant_slots(image: &Image) -> FxHashMap<u64, u64> {
    let (Some(got), Some(relro)) = (image.section(".got"), image.segment(PT_GNU_RELRO)) else {
        return FxHashMap::default();
    };
    let sealed = got.sh_addr.max(relro.p_vaddr)
        ..(got.sh_addr + got.sh_size).min(relro.p_vaddr + relro.p_memsz);
    // Without a RELA entry, the word is as the file has it, or as RELR rebases it.
    let mut slots: FxHashMap<_, _> = sealed
        .step_by(8)
        .map_while(|slot| Some((slot, image.u64_at(slot)?)))
        .collect();
    let tables = [
        image.table(DT_RELA, DT_RELASZ),
        image.table(DT_JMPREL, DT_PLTRELSZ),
    ]
    .map(|table| image.range(table).unwrap_or_default());
    for entry in tables
        .into_iter()
        .chain(image.section_bytes(".rela.plt"))
        .flat_map(|table| table.as_chunks::<8>().0.as_chunks::<3>().0)
    {
        let [place, kind, addend] = entry.map(u64::from_le_bytes);
        if slots.remove(&place).is_some() && kind == u64::from(R_X86_64_RELATIVE) {
            slots.insert(place, addend);
        }
    }
    slots
}

impl Walker<'_> {
    /// Where an indirect call or jump always goes, if it reads a constant slot.
    pub(super) fn constant_callee(&self, old: &Instruction) -> Option<u64> {
        let reads_slot = matches!(old.code(), Code::Call_rm64 | Code::Jmp_rm64)
            && old.memory_base() == Register::RIP;
        self.files
            .constant_slots
            .get(&old.memory_displacement64())
            .copied()
            .filter(|_| reads_slot)
    }

    /// Gives the end of the new code that stands for `old`.
    pub(super) fn check_change(
        &mut self,
        pair: &Pair,
        old: &Instruction,
        new: &Instruction,
    ) -> Checked<u64> {
        if old.is_call_near() && new.code() == Code::Call_rm64 {
            return if self.skips_stub(old, new) {
                Ok(new.next_ip())
            } else {
                Err(differs(old, new, "target"))
            };
        }
        if new.is_call_near() && old.code() == Code::Call_rm64 {
            let is_same = self.constant_callee(old).is_some_and(|callee| {
                self.files
                    .counterparts
                    .is_same_code(new.near_branch_target(), callee)
            });
            return if is_same {
                Ok(new.next_ip())
            } else {
                Err(differs(old, new, "target"))
            };
        }
        if old.mnemonic() != Mnemonic::Lea
            && let Some(end) = self.check_table_load(pair, old, new)?
        {
            return Ok(end);
        }
        if old.code() != new.code() {
            return Err(differs(old, new, "operation"));
        }
        let mut expected = *old;
        let (old_displacement, new_displacement) =
            (old.memory_displacement64(), new.memory_displacement64());
        if old_displacement != new_displacement {
            if old.mnemonic() != Mnemonic::Lea
                || !self.check_value(old, old_displacement, new_displacement)
            {
                return Err(differs(old, new, "displacement"));
            }
            expected.set_memory_displacement64(new_displacement);
            expected.set_memory_displ_size(new.memory_displ_size());
        }
        let last = old.op_count().saturating_sub(1);
        if matches!(
            old.op_kind(last),
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
        ) && old.immediate(last) != new.immediate(last)
            && self.old.image.is_fixed()
            && self.check_value(old, old.immediate(last), new.immediate(last))
        {
            expected.set_immediate_u64(last, new.immediate(last));
        }
        if expected == *new {
            Ok(new.next_ip())
        } else {
            Err(differs(old, new, "operands"))
        }
    }

    /// Whether `new` is the moved value of the function's address `value`, which the old instruction holds.
    fn check_value(&mut self, old: &Instruction, value: u64, new: u64) -> bool {
        let is_moved = self.files.counterparts.entry(value) == Some(new)
            && self.files.census.is_address(value, old.ip()..old.next_ip());
        self.findings.moved.extend(is_moved.then_some(value));
        is_moved
    }

    /// Notes the addresses of functions that an unchanged instruction takes.
    #[inline]
    pub(super) fn note_kept_values(&mut self, old: &Instruction) {
        let last = old.op_count().saturating_sub(1);
        let value = match old.op_kind(last) {
            OpKind::Memory if old.mnemonic() == Mnemonic::Lea => old.memory_displacement64(),
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
                old.immediate(last)
            }
            _ => return,
        };
        if self.old.image.is_code(value)
            && self.files.counterparts.entry(value).is_some()
            && self.files.census.is_address(value, old.ip()..old.next_ip())
        {
            self.findings.kept.insert(value);
        }
    }
}
