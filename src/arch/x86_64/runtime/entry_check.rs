//! Gives a thread its counters. It is called wherever control may come in from other code, since that is where a
//! new thread or a forked child first shows up.
//!
//! The first call maps a file with all the sets of counters that the process and its children will have. Later ones
//! only hand those out, with no system call.

use iced_x86::code_asm::*;
use iced_x86::{Code, Instruction, Register};

use super::counter_file::O_CLOEXEC;
use super::{
    Assembled, BUFFER, Call, HAS_SET, LOCK, Routines, STARTED, STARTED_IN_PROCESS, STATE_SIZE,
    TAKERS, WITH_ONE_SET, WITH_SETS, at, load_address, system_call,
};
use crate::arch::Naming;
use crate::arch::Sharing;
use crate::arch::x86_64::abi::RED_ZONE;
use crate::ir::counter_file::{IS_EXCLUSIVE, OWNER, SHARERS, TAKEN};

const SAVED: [AsmRegister64; 15] = [
    rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15,
];
const SIG_SETMASK: u32 = 2;
const MADV_WIPEONFORK: u32 = 18;
const AT_HWCAP2: i32 = 26;
const HWCAP2_FSGSBASE: i32 = 2;

/// Where a field of the first set is, from the state.
fn in_first_set(field: u64) -> i32 {
    (STATE_SIZE + field) as i32
}

impl Routines<'_> {
    /// The quick ways test with `jrcxz`, which needs no flag.
    pub(super) fn entry_check(&self, a: &mut CodeAssembler) -> Assembled {
        let [mut fine, mut no_set, mut slow] = [(); 3].map(|()| a.create_label());
        let load = |a: &mut CodeAssembler, code, register, offset: i32, segment| {
            let mut load = Instruction::with2(code, register, at(self.state + offset as u64))?;
            load.set_segment_prefix(segment);
            a.add_instruction(load)
        };
        let load_byte = |a: &mut CodeAssembler, offset, segment| {
            load(a, Code::Movzx_r32_rm8, Register::ECX, offset, segment)
        };
        a.push(rcx)?;
        if self.sharing == Sharing::PerThread {
            load_byte(a, HAS_SET, Register::None)?;
            a.jrcxz(no_set)?;
            // A new thread starts with its creator's `gs`, but a thread pointer of its own.
            a.push(rax)?;
            a.rdfsbase(rax)?;
            load(
                a,
                Code::Mov_r64_rm64,
                Register::RCX,
                in_first_set(OWNER),
                Register::GS,
            )?;
            a.lea(rcx, ptr(rcx + rax))?;
            a.pop(rax)?;
            a.jrcxz(fine)?;
            load_byte(a, in_first_set(IS_EXCLUSIVE), Register::GS)?;
            a.jrcxz(fine)?;
        }
        a.set_label(&mut no_set)?;
        load_byte(a, self.started(), Register::None)?;
        a.lea(ecx, ptr(rcx - WITH_ONE_SET))?;
        a.jrcxz(fine)?;
        a.jmp(slow)?;
        a.set_label(&mut fine)?;
        a.pop(rcx)?;
        a.ret_1(RED_ZONE)?;

        a.set_label(&mut slow)?;
        a.pop(rcx)?;
        a.pushfq()?;
        SAVED
            .into_iter()
            .try_for_each(|register| a.push(register))?;
        load_address(a, rbx, self.state)?;
        self.start_once(a)?;
        if self.sharing == Sharing::PerThread {
            self.take_set(a)?;
        }
        SAVED
            .into_iter()
            .rev()
            .try_for_each(|register| a.pop(register))?;
        a.popfq()?;
        a.ret_1(RED_ZONE)
    }

    fn started(&self) -> i32 {
        match self.naming {
            Naming::WithProcessId => STARTED_IN_PROCESS,
            _ => STARTED,
        }
    }

    /// Maps the counter file, with signals blocked and the state, in `rbx`, locked.
    fn start_once(&self, a: &mut CodeAssembler) -> Assembled {
        let [mut wait, mut locked, mut unlock, mut done] = [(); 4].map(|()| a.create_label());
        let started = byte_ptr(rbx + self.started());
        let swap_signal_mask = |a: &mut CodeAssembler| {
            a.mov(edi, SIG_SETMASK)?;
            a.mov(rsi, rsp)?;
            a.mov(rdx, rsp)?;
            a.mov(r10d, 8)?;
            system_call(a, Call::MaskSignals)
        };
        a.cmp(started, 0)?;
        a.jne(done)?;
        a.cld()?;
        a.push(-1)?;
        swap_signal_mask(a)?;
        a.mov(rdi, rbx)?;
        a.mov(esi, 0x1000)?;
        a.mov(edx, MADV_WIPEONFORK)?;
        system_call(a, Call::Advise)?;
        a.set_label(&mut wait)?;
        a.lock().bts(dword_ptr(rbx + LOCK), 0)?;
        a.jnc(locked)?;
        system_call(a, Call::Yield)?;
        a.jmp(wait)?;

        a.set_label(&mut locked)?;
        a.cmp(started, 0)?;
        a.jne(unlock)?;
        match self.naming {
            Naming::InFolder => self.acquire_file(a)?,
            _ => self.acquire_named_file(a)?,
        }
        a.mov(ebp, WITH_ONE_SET)?;
        if self.sharing == Sharing::PerThread {
            a.mov(qword_ptr(rbx + in_first_set(TAKEN)), 0)?;
            self.ask_for_segment_instructions(a)?;
        }
        a.mov(started, bpl)?;
        a.set_label(&mut unlock)?;
        a.mov(dword_ptr(rbx + LOCK), 0)?;
        swap_signal_mask(a)?;
        a.pop(rax)?;
        a.set_label(&mut done)?;
        a.zero_bytes()
    }

    /// Sets `rbp` to [`WITH_SETS`] if the kernel lets a thread set its own `gs`.
    fn ask_for_segment_instructions(&self, a: &mut CodeAssembler) -> Assembled {
        let [mut next, mut done] = [(); 2].map(|()| a.create_label());
        load_address(a, rdi, self.features_path.address)?;
        a.mov(esi, O_CLOEXEC)?;
        system_call(a, Call::Open)?;
        a.mov(rdi, rax)?;
        a.lea(rsi, ptr(rbx + BUFFER))?;
        // The last pair of words stays zero, which ends the list.
        a.mov(edx, STATE_SIZE as i32 - BUFFER - 16)?;
        system_call(a, Call::Read)?;
        system_call(a, Call::Close)?;
        a.set_label(&mut next)?;
        a.lodsq()?;
        a.mov(rdx, rax)?;
        a.lodsq()?;
        a.test(rdx, rdx)?;
        a.jz(done)?;
        a.cmp(rdx, AT_HWCAP2)?;
        a.jne(next)?;
        a.test(al, HWCAP2_FSGSBASE)?;
        a.jz(done)?;
        a.mov(ebp, WITH_SETS)?;
        a.set_label(&mut done)?;
        a.zero_bytes()
    }

    /// Points `gs` at the set of an earlier thread that had this thread pointer, and so has ended; or else at the
    /// next set. When none is left they are handed out again, all but the first, which is the main thread's.
    fn take_set(&self, a: &mut CodeAssembler) -> Assembled {
        let [mut search, mut next, mut take, mut point, mut done] =
            [(); 5].map(|()| a.create_label());
        let (count, size) = (self.set_count as i32, self.set_size as i32);
        a.cmp(byte_ptr(rbx + STARTED), WITH_SETS)?;
        a.jne(done)?;
        a.rdfsbase(rax)?;
        // A static program has none at first.
        a.test(rax, rax)?;
        a.jz(done)?;
        a.xor(ecx, ecx)?;
        a.set_label(&mut search)?;
        a.imul_3(rbp, rcx, size)?;
        a.cmp(rax, qword_ptr(rbx + rcx * 8 + TAKERS))?;
        a.je(point)?;
        a.inc(rcx)?;
        a.and(rcx, count - 1)?;
        a.jnz(search)?;

        a.set_label(&mut next)?;
        a.mov(ecx, 1)?;
        a.lock().xadd(qword_ptr(rbx + in_first_set(TAKEN)), rcx)?;
        a.cmp(rcx, count)?;
        a.setb(dl)?;
        a.jb(take)?;
        a.test(ecx, count - 1)?;
        a.jz(next)?;
        a.lock().inc(qword_ptr(rbx + in_first_set(SHARERS)))?;
        a.set_label(&mut take)?;
        a.and(rcx, count - 1)?;
        a.mov(qword_ptr(rbx + rcx * 8 + TAKERS), rax)?;
        a.imul_3(rbp, rcx, size)?;
        a.neg(rax)?;
        a.mov(byte_ptr(rbx + rbp + in_first_set(IS_EXCLUSIVE)), dl)?;
        a.mov(qword_ptr(rbx + rbp + in_first_set(OWNER)), rax)?;
        a.set_label(&mut point)?;
        a.wrgsbase(rbp)?;
        a.mov(byte_ptr(rbx + HAS_SET), 1)?;
        a.set_label(&mut done)?;
        a.zero_bytes()
    }
}
