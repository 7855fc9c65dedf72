//! A test of a table's index before its load, which goes straight to one case.
//!
//! With that index, the old code would load that entry and jump, provided that the base is right. So the test is right
//! if the skipped instructions do nothing else, and if the registers that they would write are put right or dead.

use iced_x86::{Code, ConditionCode, Instruction};

use super::dispatch::Dispatch;
use super::graph::{Claim, Guard};
use super::{Walker, differs};
use crate::ir::address_map::MappedTable;
use crate::verify::Checked;
use crate::verify::walk::{Pair, Source};

/// A case is reached by a jump and a veneer at most.
const JUMP_LIMIT: usize = 2;

/// A test that the walk has passed on its way to a load.
pub struct CaseTest {
    comparison: Instruction,
    /// Where it goes if the index is that.
    target: u64,
    row: Option<u64>,
}

impl Walker<'_> {
    /// If `first` tests the index of the load `old`: notes it, and gives the way on where it fails.
    #[inline]
    pub(super) fn pass_case_test(
        &mut self,
        old: &Instruction,
        first: &Instruction,
    ) -> Checked<Option<Pair>> {
        if !matches!(first.code(), Code::Cmp_rm64_imm8 | Code::Cmp_rm64_imm32)
            || !first.op0_register().is_gpr64()
            || first.op0_register() != old.memory_index()
        {
            return Ok(None);
        }
        let branch = self.new.decode(first.next_ip());
        let (target, onward) = match branch.condition_code() {
            _ if !branch.is_jcc_short_or_near() => return Ok(None),
            ConditionCode::e => (branch.near_branch_target(), branch.next_ip()),
            ConditionCode::ne => (branch.next_ip(), branch.near_branch_target()),
            _ => return Ok(None),
        };
        self.check_unwinding(old, first)?;
        let row = self.check_unwinding(old, &branch)?;
        self.tables.graph.guards.insert(first.ip(), Guard::Nothing);
        let test = CaseTest {
            comparison: *first,
            target,
            row,
        };
        self.tables.tests.entry(old.ip()).or_default().push(test);
        Ok(Some(Pair {
            new: onward,
            old: old.ip(),
            row,
            source: Source::after(first.ip()),
        }))
    }

    /// Checks the tests before `load`, now that it is known to read `table` if its `bases` hold.
    pub(super) fn check_case_tests(
        &mut self,
        load: &Instruction,
        table: &MappedTable,
        dispatch: &Dispatch,
        bases: &[Claim],
    ) -> Checked {
        for test in self.tables.tests.remove(&load.ip()).unwrap_or_default() {
            let (node, number) = (test.comparison.ip(), test.comparison.immediate(1));
            let size = load.memory_size().size() as u64;
            if u64::from(load.memory_index_scale()) != size || number >= table.entry_count.into() {
                return Err(differs(load, &test.comparison, "operands"));
            }
            if !dispatch.is_bare {
                return Err(format!(
                    "the test at {node:#x} skips more than a jump through a table"
                ));
            }
            if !self.liveness.are_flags_dead(load.ip()) {
                self.tables.flags_changed.insert(load.ip());
            }
            self.tables
                .bases
                .extend(bases.iter().map(|&it| Claim { node, ..it }));
            self.tables
                .graph
                .paths
                .add(table.new_address, Source::after(node));
            let mut pair = Pair {
                new: test.target,
                old: self.case(table, size, number)?.old,
                row: test.row,
                source: Source::after(table.new_address),
            };
            for _ in 0..JUMP_LIMIT {
                let jump = self.new.decode(pair.new);
                if !jump.is_jmp_short_or_near() || !self.walk.is_in_copy(pair.new) {
                    break;
                }
                if self.check_unwinding(load, &jump).is_err() {
                    self.walk.check_jump(&pair)?;
                }
                pair.new = jump.near_branch_target();
            }
            self.enter_case(pair, table, dispatch.differing.clone())?;
        }
        Ok(())
    }
}
