//! The ways in which a new instruction may differ from its origin.

use goblin::elf::dynamic::{DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELASZ};
use goblin::elf::program_header::PT_GNU_RELRO;
use goblin::elf::reloc::R_X86_64_RELATIVE;
use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::{Walker, differs};
use crate::address_map::MappedTable;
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

/// What a load shows of its table. Tables that were neighbours may be again, and then several have one form.
#[derive(PartialEq, Eq, Hash)]
struct LoadForm {
    old_displacement: u64,
    distance: u64,
    has_base_register: bool,
    entry_size: u64,
}

/// A function's tables by their form: the largest one's size in bytes, and those that are not yet checked.
#[derive(Default)]
pub struct Tables<'a>(FxHashMap<LoadForm, (u64, Vec<&'a MappedTable>)>);

impl<'a> Tables<'a> {
    pub fn new(tables: &'a [MappedTable]) -> Self {
        let mut by_form = Self::default();
        for table in tables {
            let entry_size = if table.base == 0 { 8 } else { 4 };
            let form = LoadForm {
                old_displacement: table.old_address.wrapping_sub(table.register_value),
                distance: table.new_address.wrapping_sub(table.old_address),
                has_base_register: table.register_value != 0,
                entry_size,
            };
            let (largest, unchecked) = by_form.0.entry(form).or_default();
            *largest = (*largest).max(entry_size * u64::from(table.entry_count));
            unchecked.push(table);
        }
        by_form
    }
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
    pub(super) fn check_change(&mut self, old: &Instruction, new: &Instruction) -> Checked<u64> {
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
        if new.mnemonic() == Mnemonic::Cmp
            && old.mnemonic() != Mnemonic::Cmp
            && old.memory_index() != Register::None
        {
            return self.check_guard(old, new);
        }
        if old.code() != new.code() {
            return Err(differs(old, new, "operation"));
        }
        let mut expected = *old;
        let (old_displacement, new_displacement) =
            (old.memory_displacement64(), new.memory_displacement64());
        if old_displacement != new_displacement {
            let is_explained = match old.mnemonic() {
                Mnemonic::Lea => self.check_value(old_displacement, new_displacement),
                _ => self.check_table_load(old, new)?.is_some(),
            };
            if !is_explained {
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
            && self.check_value(old.immediate(last), new.immediate(last))
        {
            expected.set_immediate_u64(last, new.immediate(last));
        }
        if expected == *new {
            Ok(new.next_ip())
        } else {
            Err(differs(old, new, "operands"))
        }
    }

    /// Whether `new` can be the moved value of the function's or label's address `old`.
    fn check_value(&mut self, old: u64, new: u64) -> bool {
        match self.files.counterparts.entry(old) {
            Some(copy) if copy == new => {}
            None if self.origin_slot(new).is_some() && self.old.image.is_code(old) => {
                self.enter(new, old)
            }
            _ => return false,
        }
        self.findings.moved.insert(old);
        true
    }

    /// If `new` reads a clone of the table that `old` reads: checks every entry, and gives the clone's size in bytes.
    fn check_table_load(&mut self, old: &Instruction, new: &Instruction) -> Checked<Option<u64>> {
        let entry_size = old.memory_size().size() as u64;
        let form = LoadForm {
            old_displacement: old.memory_displacement64(),
            distance: new
                .memory_displacement64()
                .wrapping_sub(old.memory_displacement64()),
            has_base_register: old.memory_base() != Register::None,
            entry_size,
        };
        let found = self
            .tables
            .0
            .get_mut(&form)
            .filter(|_| old.memory_index() != Register::None);
        let Some(&mut (largest, ref mut unchecked)) = found else {
            return Ok(None);
        };
        for table in std::mem::take(unchecked) {
            let size = entry_size * u64::from(table.entry_count);
            let target = |image: &Image, address: u64| match table.base {
                _ if !image.is_constant(address) => None,
                0 => image.u64_at(address),
                base => image
                    .i32_at(address)
                    .map(|entry| base.wrapping_add_signed(entry)),
            };
            for offset in (0..size).step_by(entry_size as usize) {
                let targets = target(self.old.image, table.old_address + offset)
                    .zip(target(self.new.image, table.new_address + offset));
                let (old, new) = targets.ok_or_else(|| {
                    format!(
                        "the jump table at {:#x} is not in read-only memory",
                        table.new_address
                    )
                })?;
                self.enter(new, old);
            }
        }
        Ok(Some(largest))
    }

    /// `cmp $count, index; jae origin` and then the load, where the clone has at least `count` entries.
    fn check_guard(&mut self, old: &Instruction, comparison: &Instruction) -> Checked<u64> {
        let branch = self.new.decode(comparison.next_ip());
        let load = self.new.decode(branch.next_ip());
        let index = comparison.op0_register();
        let scale = match index {
            _ if index == old.memory_index() => u64::from(old.memory_index_scale()),
            _ if index == old.memory_base() && old.memory_index_scale() == 1 => 1,
            _ => 0,
        };
        let is_guard = matches!(
            comparison.code(),
            Code::Cmp_rm64_imm8 | Code::Cmp_rm64_imm32
        ) && index.is_gpr64()
            && scale != 0;
        let leaves = branch.is_jcc_short_or_near()
            && branch.condition_code() == ConditionCode::ae
            && branch.near_branch_target() == old.ip();
        if !is_guard || !leaves || load.code() != old.code() {
            return Err(differs(old, comparison, "operation"));
        }
        // An entry patch at the load itself would send control straight back to the guard.
        if self.new.image.from(old.ip()).first() != self.old.image.from(old.ip()).first() {
            return Err(format!(
                "the range check at {:#x} leaves for code that was overwritten",
                comparison.ip()
            ));
        }
        self.note_landing(old.ip());
        if self
            .check_table_load(old, &load)?
            .is_none_or(|size| comparison.immediate(1).saturating_mul(scale) > size)
        {
            return Err(format!(
                "the range check at {:#x} lets an index past its table",
                comparison.ip()
            ));
        }
        self.check_unwinding(old, &branch)?;
        self.check_unwinding(old, &load)?;
        self.check_change(old, &load)
    }
}
