//! New code that stands for a call, by doing what the callee does.
//!
//! The two are compared along every path, as a copy is with its old body. The old code has a return address on the
//! stack and the new has none, so no instruction may use the stack pointer. A path ends in one of two ways:
//!
//! - the old code returns, and the new is then paired with what follows the call;
//! - the new code calls where the old has come to, or what the old is about to jump to. That pushes the missing address.
//!
//! Unwinding the old code would only pop that address, so all of the new has the call's own row and handler.

use gimli::X86_64 as Dwarf;
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::FxHashMap;

use super::{Walker, differs};
use crate::verify::Checked;
use crate::verify::isa::x86_64::decode::{extent, outline};
use crate::verify::rows::{Saved, plain_row};
use crate::verify::walk::Pair;

/// More padding and jumps in a row than this are not looked past.
const HOP_LIMIT: usize = 64;

/// The state of one comparison.
struct Inlined {
    call: Instruction,
    /// What follows the call, but for its new address.
    after: Pair,
    /// The new addresses that are checked, each with its old one.
    origins: FxHashMap<u64, u64>,
    /// New and old addresses.
    open: Vec<(u64, u64)>,
}

fn is_return(old: &Instruction) -> bool {
    old.code() == Code::Retnq
}

/// Whether it is `mov %rax, %rax`, which stands for a callee that only returns.
fn is_placeholder(new: &Instruction) -> bool {
    (new.code(), new.op0_register(), new.op1_register())
        == (Code::Mov_rm64_r64, Register::RAX, Register::RAX)
}

/// Whether `new` calls through the operand that `old` jumps through.
fn calls_for_jump(old: &Instruction, new: &Instruction) -> bool {
    let mut call = *old;
    call.set_code(Code::Call_rm64);
    old.code() == Code::Jmp_rm64 && call == *new
}

impl Walker<'_> {
    /// Checks that the code from `start` on does what `call` does when its target is `callee`. No other path may come to
    /// any of it, but to `start` if that `has_origin` in `call`.
    pub(super) fn check_inlined(
        &mut self,
        call: &Instruction,
        callee: u64,
        start: u64,
        has_origin: bool,
        after: Pair,
    ) -> Checked {
        let mut inlined = Inlined {
            call: *call,
            after,
            origins: FxHashMap::default(),
            open: vec![(start, callee)],
        };
        let first = self.new.decode(start);
        if is_placeholder(&first) && self.way_from(callee).last().is_some_and(is_return) {
            (self.way_from(callee).iter()).try_for_each(|it| self.check_has_copy(it.ip()))?;
            self.check_state_of_call(call, &first)?;
            self.walk.follow(Pair {
                new: first.next_ip(),
                ..after
            });
            return Ok(());
        }
        while let Some((new, old)) = inlined.open.pop() {
            let is_claimed = new == start && has_origin;
            self.check_inlined_step(&mut inlined, new, old, is_claimed)?;
        }
        match inlined.origins.is_empty() {
            true => Err(differs(call, &first, "operation")),
            false => Ok(()),
        }
    }

    fn check_inlined_step(
        &mut self,
        inlined: &mut Inlined,
        mut address: u64,
        from: u64,
        is_claimed: bool,
    ) -> Checked {
        let way = self.way_from(from);
        let (call, old) = (inlined.call, way[way.len() - 1]);
        if is_return(&old) {
            way.iter().try_for_each(|it| self.check_has_copy(it.ip()))?;
            self.walk.follow(Pair {
                new: address,
                ..inlined.after
            });
            return Ok(());
        }
        let mut new = self.new.decode(address);
        for _ in 0..HOP_LIMIT {
            if !new.is_jmp_short_or_near() || !self.walk.is_in_copy(address) {
                break;
            }
            self.check_state_of_call(&call, &new)?;
            address = new.near_branch_target();
            new = self.new.decode(address);
        }
        if let Some(known) = inlined.origins.insert(address, old.ip()) {
            return (known == old.ip())
                .then_some(())
                .ok_or_else(|| differs(&old, &new, "target"));
        }
        if !(self.walk.position(address)).is_some_and(|it| is_claimed || self.walk.reserve(it)) {
            return Err(differs(&call, &new, "target"));
        }
        self.check_state_of_call(&call, &new)?;
        if new.mnemonic() == Mnemonic::Call {
            self.check_way_out(&call, &way, &new)?;
            self.walk.follow(Pair {
                new: new.next_ip(),
                ..inlined.after
            });
            return Ok(());
        }
        let mut next = old.next_ip();
        if old.is_jcc_short_or_near() && new.is_jcc_short_or_near() {
            let mut taken = old.near_branch_target();
            if super::is_inverted(&old, &new)? {
                (taken, next) = (next, taken);
            }
            inlined.open.push((new.near_branch_target(), taken));
        } else if old.flow_control() != FlowControl::Next {
            return Err(differs(&old, &new, "operation"));
        } else if old == new {
            self.note_kept_values(&old);
        } else {
            self.check_operands(&old, &new)?;
        }
        self.check_inlinable(&old)?;
        inlined.open.push((new.next_ip(), next));
        Ok(())
    }

    /// The old instructions from `address` up to the first that does something.
    pub(super) fn way_from(&mut self, address: u64) -> Vec<Instruction> {
        let mut way = vec![self.old.decode(address)];
        while way.len() < HOP_LIMIT {
            let last = way[way.len() - 1];
            let past_mark = (last.mnemonic() == Mnemonic::Endbr64).then(|| last.next_ip());
            match past_mark.or_else(|| self.walk.old_passes_to(&outline(&last))) {
                Some(next) => way.push(self.old.decode(next)),
                None => break,
            }
        }
        way
    }

    /// `new` is a call, and must go on from somewhere on the old code's `way`.
    fn check_way_out(
        &mut self,
        call: &Instruction,
        way: &[Instruction],
        new: &Instruction,
    ) -> Checked {
        let (counterparts, target) = (self.files.counterparts, new.near_branch_target());
        if new.is_call_near()
            && way
                .iter()
                .any(|it| counterparts.is_same_code(target, it.ip()))
        {
            self.walk.note_exit(target);
            return Ok(());
        }
        match way.iter().find(|it| calls_for_jump(it, new)) {
            Some(jump) => self.check_ignores_stack(jump),
            None => Err(differs(call, new, "target")),
        }
    }

    fn check_ignores_stack(&mut self, old: &Instruction) -> Checked {
        let mut used = self.facts.info(old).used_registers().iter();
        match used.any(|it| it.register().full_register() == Register::RSP) {
            true => Err(format!(
                "the instruction at {:#x} uses the stack, and was inlined",
                old.ip()
            )),
            false => Ok(()),
        }
    }

    /// The old instruction must need neither its place nor its frame.
    fn check_inlinable(&mut self, old: &Instruction) -> Checked {
        self.check_ignores_stack(old)?;
        self.check_has_copy(old.ip())?;
        let return_address = Saved {
            register: Dwarf::RA,
            offset: -8,
        };
        let state = self.walk.old_unwinder.at(old.ip())?;
        let is_frameless =
            state.row == Some(plain_row(Dwarf::RSP, 8, [return_address].into_iter()));
        match is_frameless && state.personality.is_none() {
            true => Ok(()),
            false => Err(format!(
                "the instruction at {:#x} needs its own frame, and was inlined",
                old.ip()
            )),
        }
    }

    /// A function that is read or patched at run time has none.
    fn check_has_copy(&self, address: u64) -> Checked {
        let functions = self.files.functions;
        let earlier = &functions[..functions.partition_point(|it| it.old_entry <= address)];
        let found = self.files.census.function_at(address).zip(earlier.last());
        match found.is_some_and(|(code, function)| code.contains(&function.old_entry)) {
            true => Ok(()),
            false => Err(format!(
                "the code at {address:#x} has no copy, and was inlined"
            )),
        }
    }

    /// A signal looks up the start of `new`, and a callee its end.
    fn check_state_of_call(&mut self, call: &Instruction, new: &Instruction) -> Checked {
        let last_byte = call.next_ip() - 1..call.next_ip();
        self.walk
            .check_unwinding(last_byte.clone(), extent(new), false)?;
        self.walk
            .check_unwinding(last_byte, extent(new), true)
            .map(drop)
    }
}
