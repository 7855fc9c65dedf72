//! A load that reads the clone of a jump table: its entries, its guards, and what must hold before it.
//!
//! The old table leads to the old body, so the copy's load has another displacement and reads a clone. It does the same
//! as the old load if:
//!
//! - the base register holds the table's address, and the index lies within the clone (`graph`);
//! - the entry feeds only the jump (`dispatch`);
//! - each entry of the clone leads to the copy of what the table's does. These become pairs of the walk.
//!
//! Where the old code doesn't show the first, a guard before the load tests it, and else leaves for the old load.

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cases::CaseTest;
use super::dispatch::{Differing, Dispatch, Held, follow};
use super::graph::{Claim, Graph, Guard};
use super::{Walker, differs};
use crate::ir::address_map::MappedTable;
use crate::verify::Checked;
use crate::verify::isa::x86_64::abi::{CALL_CHANGED, dwarf_bit};
use crate::verify::isa::x86_64::decode::{Memory, extent};
use crate::verify::rows::Borrowed;
use crate::verify::walk::{Pair, Source};

/// Where an entry of a table leads, and where the clone's does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Case {
    pub old: u64,
    new: u64,
}

fn is_marked(instruction: Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Endbr64
}

/// What is left to prove of the current function's tables once its graph is whole.
#[derive(Default)]
pub struct Tables<'a> {
    /// By the clone's distance from the table.
    clones: FxHashMap<u64, &'a MappedTable>,
    pub graph: Graph,
    /// By load, the tests that are still to be checked.
    pub tests: FxHashMap<u64, Vec<CaseTest>>,
    /// The addresses that registers must hold at loads.
    pub bases: Vec<Claim>,
    /// The numbers that the loads' indexes must be below.
    bounds: Vec<Claim>,
    /// The loads before which a guard changed the flags, if nothing overwrites those before the jump.
    pub flags_changed: FxHashSet<u64>,
    /// Whether the flags are dead at the entries of each clone.
    flags_at_cases: FxHashMap<u64, bool>,
    /// The clones whose entries have been checked, each with the registers that its loads leave differing.
    entered: FxHashMap<u64, Vec<Differing>>,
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

    /// Adds the edge by which `pair` comes to an instruction that is its origin unchanged.
    #[inline]
    pub(super) fn note_plain(&mut self, pair: &Pair) {
        if !self.clones.is_empty() {
            self.graph.paths.add(pair.old, pair.source);
        }
    }

    /// Adds the edge by which `pair` comes to `new`, which stands for `old` or guards it.
    pub(super) fn note_arrival(&mut self, pair: &Pair, old: &Instruction, new: &Instruction) {
        if !self.clones.is_empty() {
            let is_guard = self.graph.guards.contains_key(&new.ip());
            let node = if is_guard { new.ip() } else { old.ip() };
            self.graph.paths.add(node, pair.source);
        }
    }
}

impl Walker<'_> {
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
        } else if let Some((guard, end)) = self.read_shifted_comparison(old, first)? {
            (guard, end, ConditionCode::ne)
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
        if self.files.new.range(extent(old)) != self.files.old.range(extent(old)) {
            return Err(format!(
                "the guard at {:#x} leaves for code that was overwritten",
                first.ip()
            ));
        }
        self.check_unwinding(old, first)?;
        let row = self.check_unwinding(old, &branch)?;
        if !self.liveness.are_flags_dead(old.ip()) {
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

    /// Reads `lea n(%reg), %reg; cmp word(%rip), %reg; lea -n(%reg), %reg` before `old`, if `first` starts that. Gives
    /// what holds if they are equal, and its end.
    fn read_shifted_comparison(
        &mut self,
        old: &Instruction,
        first: &Instruction,
    ) -> Checked<Option<(Guard, u64)>> {
        let register = first.op0_register();
        let shift = |it: &Instruction| {
            let parts = (it.op0_register(), it.memory_base(), it.memory_index());
            (it.code() == Code::Lea_r64_m && parts == (register, register, Register::None))
                .then(|| it.memory_displacement64())
        };
        let Some(distance) = shift(first).filter(|_| CALL_CHANGED.contains(&register)) else {
            return Ok(None);
        };
        let comparison = self.new.decode(first.next_ip());
        let last = self.new.decode(comparison.next_ip());
        let word = Memory::written(&comparison);
        let is_right = (comparison.code(), comparison.op0_register())
            == (Code::Cmp_r64_rm64, register)
            && (word.segment, word.base) == (Register::None, Register::RIP)
            && shift(&last) == Some(distance.wrapping_neg());
        let pointer = (self.files.census.sealed_pointer(word.displacement))
            .filter(|_| is_right)
            .ok_or_else(|| differs(old, first, "operation"))?;
        self.walk.findings.kept.insert(pointer);
        let before = self.walk.old_unwinder.at(old.ip())?;
        let borrowed = Borrowed {
            registers: dwarf_bit(register),
            ..Borrowed::default()
        };
        for step in [comparison, last] {
            let after = self.walk.new_unwinder.at(step.ip())?;
            (self.walk.check_state(&before, &after, borrowed))
                .map_err(|what| differs(old, &step, what))?;
        }
        let guard = Guard::Equal(register, pointer.wrapping_sub(distance));
        Ok(Some((guard, last.next_ip())))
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
        let (before, mut after) = (Memory::effective(old), Memory::effective(new));
        after.displacement = before.displacement;
        if before != after
            || before.segment != Register::None
            || register_value.wrapping_add(old.memory_displacement64()) != table.old_address
        {
            return Err(differs(old, new, "displacement"));
        }
        let mut dispatch =
            follow(&mut self.old, &mut self.facts, old, table.base).ok_or_else(|| {
                format!(
                    "the table's entry that {:#x} loads feeds more than a jump",
                    old.ip()
                )
            })?;
        let end = self.check_form_of_load(old, new, table, &mut dispatch)?;

        log::trace!(
            "{:#x}: the copy of the load at {:#x} reads the clone at {:#x}",
            self.walk.function.old_entry,
            old.ip(),
            table.new_address
        );

        let claim = |register, value| Claim {
            node: old.ip(),
            register,
            value,
        };
        let own = (base != Register::None).then(|| claim(base, register_value));
        let addends = dispatch.addends.iter().map(|&it| claim(it, table.base));
        let bases: Vec<_> = own.into_iter().chain(addends).collect();
        self.check_case_tests(old, table, &dispatch, &bases)?;
        for claim in bases {
            self.tables.bases.push(claim);
            self.walk.findings.kept.insert(claim.value);
        }
        let count = (size * u64::from(table.entry_count)).checked_div(scale);
        self.tables.bounds.push(claim(index, count.unwrap_or(0)));
        if self.tables.flags_changed.contains(&old.ip())
            && self.are_flags_dead_at_cases(old, table, size)?
        {
            self.tables.flags_changed.remove(&old.ip());
        }
        // All jumps through one clone meet in a node, so that their cost is not multiplied by its size.
        let meeting = table.new_address;
        self.tables
            .graph
            .paths
            .add(meeting, Source::after(dispatch.jump));
        match self.tables.entered.get(&meeting) {
            Some(known) if *known == dispatch.differing => return Ok(Some(end)),
            Some(_) => return Err(differs(old, new, "table")),
            None => self
                .tables
                .entered
                .insert(meeting, dispatch.differing.clone()),
        };
        self.tables.graph.guards.insert(meeting, Guard::Nothing);
        for Case { old, new } in self.cases(table, size)? {
            if is_marked(self.old.decode(old)) && !is_marked(self.new.decode(new)) {
                return Err(format!(
                    "the table's entry that led to {old:#x} now leads to no endbr64"
                ));
            }
            let pair = Pair {
                new,
                old,
                row: None,
                source: Source::after(meeting),
            };
            let mut wrong = dispatch.differing.clone();
            wrong.retain(|it| new != old || matches!(it.held, Held::Known(_)));
            self.enter_case(pair, table, wrong)?;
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
        if old.memory_size().size() == 4 || self.files.old.is_fixed() {
            return (moved == *new)
                .then(|| new.next_ip())
                .ok_or_else(|| differs(old, new, "operands"));
        }
        if new.code() == Code::Add_r64_rm64
            && new.op0_register() == base
            && (to == base || old.code() == Code::Jmp_rm64)
        {
            if !self.liveness.are_flags_dead(old.ip()) {
                self.tables.flags_changed.insert(old.ip());
            }
            if old.code() == Code::Jmp_rm64 {
                dispatch.differing.push(Differing {
                    register: base,
                    held: Held::Known(table.register_value),
                });
                self.tables.awaited = Some(base);
            }
            return Ok(new.next_ip());
        }
        let sum = self.new.decode(new.next_ip());
        let addends = Memory {
            segment: Register::None,
            base,
            index: to,
            scale: 1,
            displacement: 0,
        };
        let is_sum = (sum.code(), sum.op0_register()) == (Code::Lea_r64_m, to)
            && Memory::effective(&sum) == addends;
        if moved != *new || !is_sum || to == base {
            return Err(differs(old, new, "operation"));
        }
        self.check_unwinding(old, &sum)?;
        Ok(sum.next_ip())
    }

    /// `size` is that of an entry.
    pub(super) fn case(&self, table: &MappedTable, size: u64, number: u64) -> Checked<Case> {
        let (old, new) = (self.files.old, self.files.new);
        let entry = || {
            let [before, after] =
                [table.old_address, table.new_address].map(|it| it.wrapping_add(number * size));
            new.is_constant(after).then_some(())?;
            if size == 8 {
                let base = if old.is_fixed() {
                    0
                } else {
                    table.register_value
                };
                return Some(Case {
                    old: self.files.census.sealed_pointer(before)?,
                    new: new.u64_at(after)?.wrapping_add(base),
                });
            }
            let distance = old.i32_at(before).filter(|_| old.is_constant(before))?;
            Some(Case {
                old: table.base.wrapping_add_signed(distance),
                new: table.base.wrapping_add_signed(new.i32_at(after)?),
            })
        };
        entry().ok_or_else(|| {
            format!(
                "the jump table at {:#x} is not in read-only memory",
                table.new_address
            )
        })
    }

    fn cases(&self, table: &MappedTable, size: u64) -> Checked<Vec<Case>> {
        let all = (0..table.entry_count.into()).map(|number| self.case(table, size, number));
        let mut all = all.collect::<Checked<Vec<_>>>()?;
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
        let (census, cases) = (self.files.census, self.cases(table, size)?);
        let code = census.function_at(load.ip()).unwrap_or_default();
        let labels = census
            .references(code.start + 1..code.end)
            .iter()
            .map(|it| it.target);
        let mut targets = (labels.filter(|&label| census.is_instruction_start(label)))
            .chain(cases.iter().map(|case| case.old));
        let are_dead = targets.all(|target| self.liveness.are_flags_dead_at_label(target, &code));
        self.tables
            .flags_at_cases
            .insert(table.new_address, are_dead);
        Ok(are_dead)
    }

    /// Passes over the stub that puts `wrong` registers right, if there is one. The others must be dead.
    pub(super) fn enter_case(
        &mut self,
        mut pair: Pair,
        table: &MappedTable,
        mut wrong: Vec<Differing>,
    ) -> Checked {
        let Pair { old, new, .. } = pair;
        while !wrong.is_empty()
            && self.walk.is_in_copy(pair.new)
            && self.walk.suggested_origin(pair.new).is_some()
        {
            let step = self.new.decode(pair.new);
            let is_address = step.code() == Code::Lea_r64_m && step.memory_base() == Register::RIP;
            let restores = |&Differing { register, held }: &Differing| {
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
            let before = self.walk.state_for_added(&pair)?;
            let after = self.walk.new_unwinder.at(pair.new)?;
            (self.walk.check_state(&before, &after, Borrowed::default()))
                .map_err(|what| format!("the stub at {new:#x} has a wrong {what}"))?;
            (pair.new, pair.row) = (step.next_ip(), after.row);
        }
        let mut registers = wrong.iter().map(|it| it.register);
        if let Some(register) = registers.find(|&it| !self.liveness.is_register_dead(it, old)) {
            return Err(format!(
                "the table's entry that leads to {new:#x} leaves another value in {register:?}, which {old:#x} may read"
            ));
        }
        self.walk.follow(pair);
        Ok(())
    }

    /// Proves what the function's loads count on.
    pub(super) fn finish_tables(&mut self) -> Checked {
        let (old, facts, tables) = (&mut self.old, &mut self.facts, &mut self.tables);
        tables.graph.paths.close();
        if let Some(load) = tables.tests.keys().min() {
            return Err(format!(
                "the index at {load:#x} is tested, but its table is not known"
            ));
        }
        if let Some(load) = tables.flags_changed.iter().min() {
            return Err(format!(
                "the code before the copy of {load:#x} changes flags that may be live"
            ));
        }
        for &claim in &tables.bases {
            if !tables.graph.is_equal(old, facts, claim) {
                return Err(format!(
                    "the table's base for the load at {:#x} is neither proved nor guarded",
                    claim.node
                ));
            }
        }
        for &claim in &tables.bounds {
            if !tables.graph.is_below(old, facts, claim) {
                return Err(format!(
                    "the index for the load at {:#x} may lie past its table",
                    claim.node
                ));
            }
        }
        Ok(())
    }
}
