//! Follows a table's entry from its load to the jump.
//!
//! In the copy that entry differs, and so does all that is made of it. A table is cloned only if the instructions
//! between do nothing with it but widen it, add a constant and copy it.

use iced_x86::{Code, InstructionInfoFactory, OpAccess, OpKind, Register};
use smallvec::SmallVec;

use super::body::Function;
use super::dispatch::writes;
use super::liveness::{STATUS_FLAGS, overwritten_flags};
use super::numbered;
use crate::arch::{TableLoad, Window};
use crate::ir::{self, Flow, Leftover};

/// Schedulers put a few instructions between a load and its jump.
const LENGTH_LIMIT: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Content {
    /// What the register held before the load.
    Earlier,
    Other,
    Address(u64),
    NarrowEntry,
    Entry,
    Case,
}

impl Content {
    fn is_from_table(self) -> bool {
        matches!(self, Self::NarrowEntry | Self::Entry | Self::Case)
    }
}

impl Function<'_> {
    pub fn window(&self, load: &TableLoad, base: Option<u64>, jump: usize) -> Option<Window> {
        let mut window = Window {
            expects: SmallVec::new(),
            leftovers: SmallVec::new(),
            overwrites_flags: false,
            may_borrow: false,
        };
        window
            .expects
            .extend(load.base.map(|base| (base, load.register_value)));
        if jump.checked_sub(load.instruction)? > LENGTH_LIMIT {
            return None;
        }
        if jump == load.instruction {
            return Some(window);
        }
        let first = &self.raw[load.instruction];
        let mut contents = [Content::Earlier; 16];
        contents[first.op0_register().number() % 16] = match (first.code(), base) {
            (Code::Mov_r64_rm64, None) => Content::Case,
            (Code::Movsxd_r64_rm32, Some(_)) => Content::Entry,
            (Code::Mov_r32_rm32, Some(_)) => Content::NarrowEntry,
            _ => return None,
        };
        let (mut factory, mut unwritten) = (InstructionInfoFactory::new(), STATUS_FLAGS);
        for index in load.instruction + 1..jump {
            let raw = &self.raw[index];
            if !matches!(self.instructions[index].flow, Flow::Next | Flow::Padding) {
                return None;
            }
            if raw.rflags_read() & STATUS_FLAGS != 0 {
                return None;
            }
            unwritten &= !overwritten_flags(raw);
            let content = |register: Register| match register.is_gpr() {
                true => contents[register.full_register().number()],
                false => Content::Other,
            };
            let (to, from) = (raw.op0_register(), raw.op1_register());
            let is_plain_sum = raw.memory_index_scale() == 1 && raw.memory_displacement64() == 0;
            let terms = match raw.code() {
                Code::Add_r64_rm64 | Code::Add_rm64_r64 => [to, from],
                Code::Lea_r64_m if is_plain_sum => [raw.memory_base(), raw.memory_index()],
                _ => [Register::None; 2],
            };
            let addend = [terms, [terms[1], terms[0]]]
                .into_iter()
                .find(|&[entry, _]| content(entry) == Content::Entry);
            let result = match (raw.code(), addend) {
                (_, Some([_, addend])) if addend.is_gpr64() => {
                    match content(addend) {
                        Content::Earlier => window.expects.push((numbered(addend), base?)),
                        known => (known == Content::Address(base?)).then_some(())?,
                    }
                    Some((to, Content::Case))
                }
                (Code::Cdqe, _) if content(Register::RAX) == Content::NarrowEntry => {
                    Some((Register::RAX, Content::Entry))
                }
                (Code::Movsxd_r64_rm32, _) if content(from) == Content::NarrowEntry => {
                    Some((to, Content::Entry))
                }
                (Code::Mov_r64_rm64 | Code::Mov_rm64_r64, _)
                    if to.is_gpr64() && content(from).is_from_table() =>
                {
                    Some((to, content(from)))
                }
                (Code::Lea_r64_m, _) if raw.memory_base() == Register::RIP => {
                    Some((to, Content::Address(raw.memory_displacement64())))
                }
                _ => None,
            };
            if let Some((register, result)) = result {
                contents[register.number()] = result;
                continue;
            }
            let used = factory.info(raw).used_registers();
            let is_whole_write =
                |access, register: Register| access == OpAccess::Write && register.size() >= 4;
            if used.iter().any(|used| {
                content(used.register()).is_from_table()
                    && !is_whole_write(used.access(), used.register())
            }) {
                return None;
            }
            for used in used.iter().filter(|used| writes(used.access())) {
                if used.register().is_gpr() {
                    contents[used.register().full_register().number()] = Content::Other;
                }
            }
        }
        let last = &self.raw[jump];
        if last.op0_kind() != OpKind::Register
            || contents[last.op0_register().number()] != Content::Case
        {
            return None;
        }
        for (number, content) in (0..).zip(contents) {
            let leftover = match content {
                Content::Case => Leftover::Case,
                Content::Entry => Leftover::Distance(base?),
                Content::NarrowEntry => return None,
                _ => continue,
            };
            window.leftovers.push((ir::Register(number), leftover));
        }
        window.expects.dedup();
        window.overwrites_flags = unwritten == 0;
        Some(window)
    }
}
