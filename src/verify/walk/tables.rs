//! A load that reads the clone of a jump table: its entries, its guards, and what must hold before it.

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use super::dispatch::{Dispatch, Held, follow};
use super::graph::{Graph, Guard, Source};
use super::{Pair, Walker, differs};
use crate::ir::address_map::MappedTable;
use crate::verify::Checked;

/// What is left to prove of the current function's tables once its graph is whole.
#[derive(Default)]
pub struct Tables<'a> {
    /// By the clone's distance from the table.
    clones: FxHashMap<u64, &'a MappedTable>,
    pub graph: Graph,
    /// Loads, each with a register and the address that it must hold.
    constants: Vec<(u64, Register, u64)>,
    /// Loads, each with its index and the number that it must be below.
    bounds: Vec<(u64, Register, u64)>,
    /// The loads before which a guard changed the flags, if nothing overwrites those before the jump.
    flags_changed: FxHashSet<u64>,
    /// Whether the flags are dead at the entries of each clone.
    flags_at_cases: FxHashMap<u64, bool>,
    /// The clones whose entries have been checked, each with the registers that its loads leave differing.
    entered: FxHashMap<u64, Vec<(Register, Held)>>,
    /// The base register that was just added to, through which the next instruction must jump.
    pub awaited: Option<Register>,
}

impl<'a> Tables<'a> {
    pub fn new(tables: &'a [MappedTable]) -> Self {
        let distance = |table: &MappedTable| table.new_address.wrapping_sub(table.old_address);
        Self {
            clones: tables.iter().map(|it| (distance(it), it)).collect(),
            ..Self::default()
        }
    }

    /// Adds the edge by which `pair` comes to `new`, which stands for `old` or guards it.
    pub(super) fn note_arrival(&mut self, pair: &Pair, old: &Instruction, new: &Instruction) {
        if !self.clones.is_empty() {
            let is_guard = self.graph.guards.contains_key(&new.ip());
            self.graph
                .add(if is_guard { new.ip() } else { old.ip() }, pair.source);
        }
    }
}

fn address_of(load: &Instruction) -> ([Register; 3], u32) {
    let segment =
        Some(load.segment_prefix()).filter(|it| matches!(it, Register::FS | Register::GS));
    let registers = [
        segment.unwrap_or_default(),
        load.memory_base(),
        load.memory_index(),
    ];
    (registers, load.memory_index_scale())
}

impl<'a> Walker<'a> {
    /// If `first` starts a guard of the load `old`: checks it, and gives the way on where it holds.
    pub(super) fn pass_guard(
        &mut self,
        old: &Instruction,
        first: &Instruction,
    ) -> Checked<Option<Pair>> {
        if self.tables.clones.is_empty()
            || old.memory_index() == Register::None
            || old.code() == Code::Call_rm64
        {
            return Ok(None);
        }
        let is_range_check = matches!(first.code(), Code::Cmp_rm64_imm8 | Code::Cmp_rm64_imm32)
            && first.op0_register().is_gpr64();
        let (guard, end, leaves_if) = if is_range_check {
            let guard = Guard::Below(first.op0_register(), first.immediate(1));
            (guard, first.next_ip(), ConditionCode::ae)
        } else if let Some(found) = self.read_comparison(old, first, true)?
            && found.comparison.op0_register().is_gpr64()
        {
            let guard = Guard::Equal(found.comparison.op0_register(), found.address);
            (guard, found.end, ConditionCode::ne)
        } else {
            return Ok(None);
        };
        let branch = self.new.decode(end);
        if !branch.is_jcc_short_or_near()
            || (branch.condition_code(), branch.near_branch_target()) != (leaves_if, old.ip())
        {
            return Err(differs(old, first, "operation"));
        }
        // A jump over the old load would send control straight back to the guard.
        let load = old.ip()..old.next_ip();
        if self.new.image.range(load.clone()) != self.old.image.range(load) {
            return Err(format!(
                "the guard at {:#x} leaves for code that was overwritten",
                first.ip()
            ));
        }
        self.check_unwinding(old, first)?;
        let row = self.check_unwinding(old, &branch)?;
        if !self.files.liveness.are_flags_dead(old.ip()) {
            self.tables.flags_changed.insert(old.ip());
        }
        self.tables.graph.guards.insert(first.ip(), guard);
        Ok(Some(Pair {
            new: branch.next_ip(),
            old: old.ip(),
            row,
            source: Source::after(first.ip()),
        }))
    }

    /// If `new` reads a clone of the table that `old` reads: checks it, and gives the end of what stands for `old`.
    pub(super) fn check_table_load(
        &mut self,
        pair: &Pair,
        old: &Instruction,
        new: &Instruction,
    ) -> Checked<Option<u64>> {
        let distance = (new.memory_displacement64()).wrapping_sub(old.memory_displacement64());
        let found = self.tables.clones.get(&distance);
        let Some(&table) = found.filter(|_| old.memory_index().is_gpr64()) else {
            return Ok(None);
        };
        let (mut base, mut index) = (old.memory_base(), old.memory_index());
        let (scale, size) = (
            old.memory_index_scale().into(),
            old.memory_size().size() as u64,
        );
        if let Some(&Guard::Below(compared, _)) = self.tables.graph.guards.get(&pair.source.node)
            && (compared, scale) == (base, 1)
        {
            (base, index) = (index, base);
        }
        let register_value = if base == Register::None {
            0
        } else {
            table.register_value
        };
        if address_of(old) != address_of(new)
            || address_of(old).0[0] != Register::None
            || register_value.wrapping_add(old.memory_displacement64()) != table.old_address
        {
            return Err(differs(old, new, "displacement"));
        }
        let mut dispatch = follow(self.old.image, old, table.base).ok_or_else(|| {
            format!(
                "the table's entry that {:#x} loads feeds more than a jump",
                old.ip()
            )
        })?;
        let end = self.check_form_of_load(old, new, table, &mut dispatch)?;

        let expected = (Some((base, register_value))
            .filter(|_| base != Register::None)
            .into_iter())
        .chain(dispatch.addends.iter().map(|&addend| (addend, table.base)));
        for (register, value) in expected {
            self.tables.constants.push((old.ip(), register, value));
            self.findings.kept.insert(value);
        }
        let count = (size * u64::from(table.entry_count)).checked_div(scale);
        self.tables
            .bounds
            .push((old.ip(), index, count.unwrap_or(0)));
        if self.tables.flags_changed.contains(&old.ip())
            && self.are_flags_dead_at_cases(old, table, size)?
        {
            self.tables.flags_changed.remove(&old.ip());
        }
        // All jumps through one clone meet in a node, so that their cost is not multiplied by its size.
        let meeting = table.new_address;
        self.tables.graph.add(meeting, Source::after(dispatch.jump));
        match self.tables.entered.get(&meeting) {
            Some(known) if *known == dispatch.differing => return Ok(Some(end)),
            Some(_) => return Err(differs(old, new, "table")),
            None => self
                .tables
                .entered
                .insert(meeting, dispatch.differing.clone()),
        };
        self.tables.graph.guards.insert(meeting, Guard::Nothing);
        for (old, new) in self.entries(table, size)? {
            self.enter_case(new, old, table, &dispatch.differing)?;
        }
        Ok(Some(end))
    }

    /// The loader fills in whole addresses only in the old table, so there the clone holds distances from the base
    /// register, and the copy adds the two.
    fn check_form_of_load(
        &mut self,
        old: &Instruction,
        new: &Instruction,
        table: &MappedTable,
        dispatch: &mut Dispatch,
    ) -> Checked<u64> {
        let mut moved = *old;
        moved.set_memory_displacement64(new.memory_displacement64());
        moved.set_memory_displ_size(new.memory_displ_size());
        let (base, to) = (old.memory_base(), old.op0_register());
        if old.memory_size().size() == 4 || self.old.image.is_fixed() {
            return (moved == *new)
                .then(|| new.next_ip())
                .ok_or_else(|| differs(old, new, "operands"));
        }
        if new.code() == Code::Add_r64_rm64
            && new.op0_register() == base
            && (to == base || old.code() == Code::Jmp_rm64)
        {
            if !self.files.liveness.are_flags_dead(old.ip()) {
                self.tables.flags_changed.insert(old.ip());
            }
            if old.code() == Code::Jmp_rm64 {
                dispatch
                    .differing
                    .push((base, Held::Known(table.register_value)));
                self.tables.awaited = Some(base);
            }
            return Ok(new.next_ip());
        }
        let sum = self.new.decode(new.next_ip());
        let is_sum = (sum.code(), sum.op0_register(), sum.memory_displacement64())
            == (Code::Lea_r64_m, to, 0)
            && address_of(&sum) == ([Register::None, base, to], 1);
        if moved != *new || !is_sum || to == base {
            return Err(differs(old, new, "operation"));
        }
        self.check_unwinding(old, &sum)?;
        Ok(sum.next_ip())
    }

    /// Where each entry of the table leads, and where the clone's does.
    fn entries(&self, table: &MappedTable, size: u64) -> Checked<Vec<(u64, u64)>> {
        let (old, new) = (self.old.image, self.new.image);
        let entry = |number: u64| {
            let [before, after] =
                [table.old_address, table.new_address].map(|it| it.wrapping_add(number * size));
            new.is_constant(after).then_some(())?;
            if size == 8 {
                let base = if old.is_fixed() {
                    0
                } else {
                    table.register_value
                };
                let target = new.u64_at(after)?.wrapping_add(base);
                return Some((self.files.census.sealed_pointer(before)?, target));
            }
            let targets = [
                old.i32_at(before).filter(|_| old.is_constant(before))?,
                new.i32_at(after)?,
            ];
            Some(targets.map(|it| table.base.wrapping_add_signed(it)).into())
        };
        let all: Option<Vec<_>> = (0..table.entry_count.into()).map(entry).collect();
        let mut all: Vec<_> = all.ok_or_else(|| {
            format!(
                "the jump table at {:#x} is not in read-only memory",
                table.new_address
            )
        })?;
        all.sort_unstable();
        all.dedup();
        Ok(all)
    }

    /// If a guard fails, the old load may lead to any label.
    fn are_flags_dead_at_cases(
        &mut self,
        load: &Instruction,
        table: &MappedTable,
        size: u64,
    ) -> Checked<bool> {
        if let Some(&known) = self.tables.flags_at_cases.get(&table.new_address) {
            return Ok(known);
        }
        let (census, cases) = (self.files.census, self.entries(table, size)?);
        let code = census.function_at(load.ip()).unwrap_or_default();
        let labels = census
            .references(code.start + 1..code.end)
            .iter()
            .map(|it| it.target);
        let mut targets = (labels.filter(|&label| census.is_instruction_start(label)))
            .chain(cases.into_iter().map(|(case, _)| case));
        let are_dead =
            targets.all(|target| self.files.liveness.are_flags_dead_at_label(target, &code));
        self.tables
            .flags_at_cases
            .insert(table.new_address, are_dead);
        Ok(are_dead)
    }

    /// Passes over the stub at `new` that puts registers right, if there is one. The others must be dead.
    fn enter_case(
        &mut self,
        new: u64,
        old: u64,
        table: &MappedTable,
        differing: &[(Register, Held)],
    ) -> Checked {
        let mut pair = Pair {
            new,
            old,
            row: None,
            source: Source::after(table.new_address),
        };
        let mut wrong = differing.to_vec();
        wrong.retain(|(_, held)| new != old || matches!(held, Held::Known(_)));
        let is_marked = |instruction: Instruction| instruction.mnemonic() == Mnemonic::Endbr64;
        if is_marked(self.old.decode(old)) && !is_marked(self.new.decode(new)) {
            return Err(format!(
                "the table's entry that led to {old:#x} now leads to no endbr64"
            ));
        }
        while !wrong.is_empty()
            && self.origin_slot(pair.new).is_some()
            && self.suggested_origin(pair.new).is_some()
        {
            let step = self.new.decode(pair.new);
            let is_address = step.code() == Code::Lea_r64_m && step.memory_base() == Register::RIP;
            let restores = |&(register, held): &(Register, Held)| {
                step.op0_kind() == OpKind::Register
                    && step.op0_register() == register
                    && match held {
                        Held::Target => is_address && step.memory_displacement64() == old,
                        Held::Known(value) => is_address && step.memory_displacement64() == value,
                        Held::Distance => {
                            step.code() == Code::Mov_rm64_imm32
                                && step.immediate(1) == old.wrapping_sub(table.base)
                        }
                        Held::Bits | Held::Unknown => false,
                    }
            };
            match wrong.iter().position(restores) {
                Some(position) => drop(wrong.remove(position)),
                None if is_marked(step) => {}
                None => break,
            }
            let (before, after) = (self.state_for_added(&pair)?, self.new.unwinding(pair.new)?);
            let handling = (before.row == after.row).then(|| self.check_handling(&before, &after));
            (handling.unwrap_or(Err("unwind row")))
                .map_err(|what| format!("the stub at {new:#x} has a wrong {what}"))?;
            (pair.new, pair.row) = (step.next_ip(), after.row);
        }
        let liveness = self.files.liveness;
        if let Some((register, _)) = wrong
            .iter()
            .find(|&&(it, _)| !liveness.is_register_dead(it, old))
        {
            return Err(format!(
                "the table's entry that leads to {new:#x} leaves another value in {register:?}, which {old:#x} may read"
            ));
        }
        self.pending.push(pair);
        Ok(())
    }

    /// Proves what the function's loads count on.
    pub(super) fn finish_tables(&mut self) -> Checked {
        let (old, tables) = (self.old.image, &mut self.tables);
        tables.graph.close();
        if let Some(load) = tables.flags_changed.iter().min() {
            return Err(format!(
                "the code before the copy of {load:#x} changes flags that may be live"
            ));
        }
        for &(load, register, value) in &tables.constants {
            if !tables.graph.holds(old, load, register, value) {
                return Err(format!(
                    "the table's base for the load at {load:#x} is neither proved nor guarded"
                ));
            }
        }
        let is_unbounded =
            |&&(load, index, count): &&_| !tables.graph.is_below(old, load, index, count);
        match tables.bounds.iter().find(is_unbounded) {
            Some((load, ..)) => Err(format!(
                "the index for the load at {load:#x} may lie past its table"
            )),
            None => Ok(()),
        }
    }
}
