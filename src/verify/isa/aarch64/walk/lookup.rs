//! The old instructions that turn an index into a target, and the new ones that stand for them.
//!
//! The new ones are run on symbols. They must leave each register as the old do, but that the target comes from a clone.
//! A guard among them must leave for the old load with nothing changed that the old instructions would read.

use super::{Walker, differs};
use crate::verify::Checked;
use crate::verify::image::Image;
use crate::verify::isa::Flow;
use crate::verify::isa::aarch64::decode::{Instruction, SIZE, SP};
use crate::verify::isa::aarch64::effects::set_of;
use crate::verify::rows::Borrowed;

/// How far after the load its jump may be.
const JUMP_REACH: usize = 1 << 12;
/// More instructions for one lookup can only be a loop.
const STEP_LIMIT: usize = 64;
const ADD: u32 = 0x8b00_0000;
const AND_NOT: u32 = 0x8a20_0000;
const XOR: u32 = 0xca00_0000;

pub struct Lookup {
    pub load: Instruction,
    /// An `adr` of what the entry is added to, and the `add`. A whole address needs neither.
    base: Option<Instruction>,
    sum: Option<Instruction>,
    pub jump: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Held {
    /// What this register held before the load.
    First(usize),
    Address(u64),
    /// It is 0 just if the register held the address.
    Difference(usize, u64),
    /// The register less the number; and that without the register's own bits, whose top bit is set if it was lower.
    Less(usize, u64),
    IsBelow(usize, u64),
    OldEntry,
    /// An entry of the clone at this address, and its sum with something.
    Distance(u64),
    Target(u64, Addend),
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Addend {
    Register(usize),
    Address(u64),
}

/// What the new instructions come to.
pub struct Outcome {
    pub clone: u64,
    pub addend: Option<Addend>,
    /// The [`Held::Difference`]s and [`Held::IsBelow`]s that guards have tested.
    pub guarded: Vec<Held>,
    pub end: u64,
}

impl Lookup {
    /// `None` unless the entry that `load` reads feeds a jump, and nothing else.
    pub fn read(old: &Image, load: Instruction) -> Option<Self> {
        let after = |it: Instruction| Instruction::read(old, it.end());
        let is_scaled = load.field(31, 30) == 0 || load.field(12, 12) == 1;
        let is_load = load.matches(0x3f20_4c00, 0x3820_4800)
            && matches!(
                (load.field(31, 30), load.field(23, 22)),
                (_, 1) | (..3, 2) | (..2, 3)
            );
        (is_load && is_scaled && ![load.to(), load.from(), load.other()].contains(&SP))
            .then_some(())?;
        let mut lookup = Self {
            load,
            base: None,
            sum: None,
            jump: 0,
        };
        if lookup.entry_size() != 8 {
            lookup.base = Some(after(load)).filter(|it| it.near_address().is_some());
            let sum = *lookup.sum.insert(after(lookup.base.unwrap_or(load)));
            let addend = lookup
                .addend()
                .filter(|&it| it != SP && it != load.to() && sum.to() != SP)?;
            let is_plain = sum.field(21, 10) >> 11 == 0 && sum.field(15, 10) == 0;
            let adds_entry = sum.other() == load.to() || (is_plain && sum.from() == load.to());
            (sum.field(31, 22) == 0x22c
                && adds_entry
                && lookup.base.is_none_or(|it| it.to() == addend))
            .then_some(())?;
        }
        let later = std::iter::successors(Some(after(lookup.last())), |&it| Some(after(it)));
        let target = lookup.last().to();
        let uses_target = |it: &Instruction| {
            !matches!(it.outline().flow, Flow::Next | Flow::Padding)
                || it.effects().reads & set_of(target) != 0
                || it.effects().changes(target)
        };
        let jump = later.take(JUMP_REACH).find(uses_target)?;
        (jump.word == 0xd61f_0000 | (target as u32) << 5).then_some(Self {
            jump: jump.address,
            ..lookup
        })
    }

    pub fn last(&self) -> Instruction {
        self.sum.unwrap_or(self.load)
    }

    pub fn entry_size(&self) -> u64 {
        1 << self.load.field(31, 30)
    }

    fn addend(&self) -> Option<usize> {
        (self.sum).map(|sum| {
            if sum.other() == self.load.to() {
                sum.from()
            } else {
                sum.other()
            }
        })
    }

    /// The register that the entry is added to, if it is set before the load.
    pub fn given_addend(&self) -> Option<usize> {
        self.addend().filter(|_| self.base.is_none())
    }

    /// Where the entry with these bits leads. `given` is the value of the [given addend](Self::given_addend).
    pub fn case(&self, bits: u64, given: u64) -> u64 {
        let extend = |value: u64, size: u64, is_signed: bool| match (64 - 8 * size, is_signed) {
            (spare, true) => ((value << spare) as i64 >> spare) as u64,
            (spare, false) => value << spare >> spare,
        };
        let loaded = extend(bits, self.entry_size(), self.load.field(23, 23) == 1);
        let loaded = if self.load.field(23, 22) == 3 {
            extend(loaded, 4, false)
        } else {
            loaded
        };
        let distance = match self.sum {
            Some(sum) if sum.field(21, 21) == 1 => {
                extend(loaded, 1 << sum.field(14, 13), sum.field(15, 15) == 1) << sum.field(12, 10)
            }
            Some(sum) => loaded << sum.field(15, 10),
            None => return bits,
        };
        (self
            .base
            .and_then(Instruction::near_address)
            .unwrap_or(given))
        .wrapping_add(distance)
    }

    /// What the old instructions leave in `register`, unless that is the target.
    fn result(&self, register: usize) -> Held {
        match self
            .base
            .filter(|it| it.to() == register)
            .and_then(Instruction::near_address)
        {
            Some(base) => Held::Address(base),
            None if register == self.load.to() => Held::OldEntry,
            None => Held::First(register),
        }
    }

    fn outputs(&self) -> u32 {
        [Some(self.load), self.base, self.sum]
            .into_iter()
            .flatten()
            .fold(0, |set, it| set | set_of(it.to()))
    }

    fn inputs(&self) -> u32 {
        set_of(self.load.from()) | set_of(self.load.other()) | self.given_addend().map_or(0, set_of)
    }
}

#[derive(Clone, Copy)]
struct Machine {
    held: [Held; SP],
    /// What is on the stack.
    pushed: Option<Held>,
}

impl Machine {
    fn get(&self, register: usize) -> Held {
        self.held.get(register).copied().unwrap_or(Held::Unknown)
    }

    fn changed(&self) -> u32 {
        (0..SP)
            .filter(|&it| self.held[it] != Held::First(it))
            .fold(0, |set, it| set | set_of(it))
    }

    /// `None` for an instruction that no lookup needs.
    fn step(&mut self, instruction: Instruction, old: Instruction) -> Option<()> {
        let (first, second) = (self.get(instruction.from()), self.get(instruction.other()));
        let has_index = second == Held::First(old.other());
        let value = match (first, instruction.addend(), second) {
            _ if let Some([register, SP]) = instruction.pushed() => {
                return self
                    .pushed
                    .replace(self.get(register))
                    .is_none()
                    .then_some(());
            }
            _ if let Some([_, SP]) = instruction.popped() => self.pushed.take()?,
            _ if let Some(page) = instruction.page() => Held::Address(page),
            (Held::Address(address), Some(addend), _) => {
                Held::Address(address.wrapping_add(addend))
            }
            (Held::First(register), Some(addend), _) => Held::Less(register, addend.wrapping_neg()),
            (Held::Less(register, less), Some(addend), _) => {
                Held::Less(register, less.wrapping_sub(addend))
            }
            (Held::Less(own, count), _, Held::First(register))
                if instruction.is_operation(AND_NOT) && own == register =>
            {
                Held::IsBelow(register, count)
            }
            (Held::Address(address), _, Held::First(register)) if instruction.is_operation(XOR) => {
                Held::Difference(register, address)
            }
            (Held::First(base), ..)
                if instruction.word == old.word && base == old.from() && has_index =>
            {
                Held::OldEntry
            }
            // `ldrsw`, with its index scaled, and extended as the old one is.
            (Held::Address(clone), ..)
                if instruction.word & 0xffe0_fc00 == 0xb8a0_1800 | old.word & 0xe000
                    && has_index =>
            {
                Held::Distance(clone)
            }
            (Held::First(register), _, Held::Distance(clone)) if instruction.is_operation(ADD) => {
                Held::Target(clone, Addend::Register(register))
            }
            (Held::Address(base), _, Held::Distance(clone)) if instruction.is_operation(ADD) => {
                Held::Target(clone, Addend::Address(base))
            }
            _ => return None,
        };
        *self.held.get_mut(instruction.to())? = value;
        Some(())
    }
}

impl Walker<'_> {
    /// Runs the code from `first` on that stands for the load.
    pub(super) fn run_lookup(&mut self, lookup: &Lookup, first: Instruction) -> Checked<Outcome> {
        let (load, mut guarded) = (lookup.load, Vec::new());
        let (mut machine, mut new) = (
            Machine {
                held: std::array::from_fn(Held::First),
                pushed: None,
            },
            first,
        );
        for _ in 0..STEP_LIMIT {
            if !self.walk.is_in_copy(new.address)
                || self.walk.suggested_origin(new.address) != Some(load.address)
            {
                break;
            }
            self.check_borrowing(lookup, new, &machine)?;
            if let Some(next) = self.files.new.jump_target(new.address) {
                new = self.new_at(next);
                continue;
            }
            let Some(branch) = new.branch() else {
                machine
                    .step(new, load)
                    .ok_or_else(|| differs(load, new, "operation"))?;
                new = self.new_at(new.end());
                continue;
            };
            // `cbz`; or `tbnz` of the top bit of as much of the index as the load uses.
            let top_bit = if load.field(13, 13) == 1 {
                0xb7f8_0000
            } else {
                0x37f8_0000
            };
            let (fact, test) = match machine.get(new.to()) {
                it @ Held::Difference(..) => (it, 0xb400_0000),
                Held::Less(register, value) if self.files.old.is_fixed() => {
                    (Held::Difference(register, value), 0xb400_0000)
                }
                it @ Held::IsBelow(_, count) if count >> 31 == 0 => (it, top_bit),
                _ => return Err(differs(load, new, "condition")),
            };
            let (passed, failed) = match branch.test & !31 ^ test {
                0 => (branch.target, new.end()),
                rest if rest == branch.inversion => (new.end(), branch.target),
                _ => return Err(differs(load, new, "condition")),
            };
            guarded.push(fact);
            self.check_fallback(lookup, self.new_at(failed), machine)?;
            new = self.new_at(passed);
        }
        let target = lookup.last().to();
        let is_rest_right = machine.pushed.is_none()
            && (0..SP).all(|it| it == target || machine.held[it] == lookup.result(it));
        let (clone, addend) = match machine.held[target] {
            Held::Target(clone, addend) if is_rest_right => (clone, Some(addend)),
            Held::Distance(clone) if is_rest_right => (clone, None),
            _ => return Err(differs(load, first, "operands")),
        };
        Ok(Outcome {
            clone,
            addend,
            guarded,
            end: new.address,
        })
    }

    fn check_borrowing(&mut self, lookup: &Lookup, new: Instruction, machine: &Machine) -> Checked {
        let before = self.walk.old_unwinder.at(lookup.load.address)?;
        let (stack, registers) = (
            machine.pushed.map_or(0, |_| 16),
            machine.changed() & !lookup.outputs(),
        );
        self.check_added(
            &before,
            new.address,
            Borrowed {
                stack,
                registers,
                link_depth: None,
            },
        )
    }

    /// Checks the way from a guard that fails.
    fn check_fallback(
        &mut self,
        lookup: &Lookup,
        mut new: Instruction,
        mut machine: Machine,
    ) -> Checked {
        let load = lookup.load;
        if new.popped().is_some() {
            self.check_borrowing(lookup, new, &machine)?;
            machine
                .step(new, load)
                .ok_or_else(|| differs(load, new, "operation"))?;
            new = self.new_at(new.address + SIZE);
        }
        self.check_borrowing(lookup, new, &machine)?;
        if machine.pushed.is_some()
            || machine.changed() & !(lookup.outputs() & !lookup.inputs()) != 0
        {
            return Err(format!(
                "the guard at {:#x} doesn't give back the register that it borrows",
                new.address
            ));
        }
        let target = self.files.new.jump_target(new.address);
        if let Some(stub) = target
            .or(Some(new.address))
            .filter(|&it| self.walk.is_in_copy(it))
        {
            return self.check_old_lookup(lookup, stub);
        } else if target != Some(load.address) {
            return Err(differs(load, new, "target"));
        }
        self.walk.note_exit(load.address);
        // A jump over the old load would send control straight back to the guard.
        match self.new_at(load.address).word == load.word {
            true => Ok(()),
            false => Err(format!(
                "the guard at {:#x} leaves for code that was overwritten",
                new.address
            )),
        }
    }

    /// Far from the old code, a guard that fails leads to a plain copy of the lookup, at `address`.
    fn check_old_lookup(&mut self, lookup: &Lookup, mut address: u64) -> Checked {
        let mut next = None;
        for old in [Some(lookup.load), lookup.base, lookup.sum]
            .into_iter()
            .flatten()
        {
            let new = self.new_at(address);
            if !self.walk.is_in_copy(address)
                || (old.word != new.word && !old.is_position_dependent())
            {
                return Err(differs(old, new, "operation"));
            }
            next = self.compare(old, new)?;
            address = next.map_or(0, |pair| pair.new);
        }
        next.into_iter().for_each(|pair| self.walk.follow(pair));
        Ok(())
    }
}
