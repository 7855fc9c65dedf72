//! Gives a thread its counters. It is called wherever control may come in from other code, since that is where a
//! new thread or a forked child first shows up.

use iced_x86::code_asm::*;
use iced_x86::{Code, Instruction};

use super::file::{NEXT, OWNER, THREAD_ID};
use super::{Assembled, Call, FIRST_FILE, LOCK, READY, Runtime, at, load_address, system_call};
use crate::x86::probe::Sharing;

const SAVED: [AsmRegister64; 15] = [
    rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15,
];
const SIG_SETMASK: u32 = 2;
const MADV_WIPEONFORK: u32 = 18;
const ARCH_SET_GS: u32 = 0x1001;
const ARCH_GET_FS: u32 = 0x1003;
const ESRCH: i32 = 3;

impl Runtime {
    pub(super) fn entry_check(&self, a: &mut CodeAssembler) -> Assembled {
        let (mut slow, mut acquire) = (a.create_label(), a.create_label());
        a.add_instruction(Instruction::with2(
            Code::Cmp_rm8_imm8,
            at(self.state + READY as u64),
            0,
        )?)?;
        a.je(slow)?;
        if self.sharing == Sharing::PerThread {
            // A new thread starts with its creator's `gs`, but a thread pointer of its own.
            a.push(rax)?;
            a.mov(rax, qword_ptr(0).fs())?;
            a.cmp(rax, qword_ptr(OWNER).gs())?;
            a.pop(rax)?;
            a.jne(slow)?;
        }
        a.ret()?;
        a.set_label(&mut slow)?;
        self.set_up(a, acquire)?;
        a.set_label(&mut acquire)?;
        match self.naming {
            super::named_file::Naming::InFolder => self.acquire_file(a),
            _ => self.acquire_named_file(a),
        }
    }

    /// Runs with signals blocked and the state, in `rbx`, locked.
    fn set_up(&self, a: &mut CodeAssembler, acquire: CodeLabel) -> Assembled {
        let (mut wait, mut locked, mut done) =
            (a.create_label(), a.create_label(), a.create_label());
        let swap_signal_mask = |a: &mut CodeAssembler| {
            a.mov(edi, SIG_SETMASK)?;
            a.mov(rsi, rsp)?;
            a.mov(rdx, rsp)?;
            a.mov(r10d, 8)?;
            system_call(a, Call::MaskSignals)
        };
        SAVED
            .into_iter()
            .try_for_each(|register| a.push(register))?;
        a.push(-1)?;
        swap_signal_mask(a)?;
        load_address(a, rbx, self.state)?;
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
        match self.sharing {
            Sharing::PerThread => self.claim_for_thread(a, acquire)?,
            Sharing::Atomic => {
                a.cmp(byte_ptr(rbx + READY), 0)?;
                a.jne(done)?;
                a.call(acquire)?;
                a.mov(byte_ptr(rbx + READY), 1)?;
            }
        }
        a.set_label(&mut done)?;
        a.mov(dword_ptr(rbx + LOCK), 0)?;
        swap_signal_mask(a)?;
        a.pop(rax)?;
        SAVED
            .into_iter()
            .rev()
            .try_for_each(|register| a.pop(register))?;
        a.ret()
    }

    /// Takes over the counters of a thread that has ended, or else new ones.
    fn claim_for_thread(&self, a: &mut CodeAssembler, acquire: CodeLabel) -> Assembled {
        let (mut search, mut none, mut claim) =
            (a.create_label(), a.create_label(), a.create_label());
        system_call(a, Call::ThreadId)?;
        a.push(rax)?;
        a.lea(rbp, ptr(rbx + (FIRST_FILE - NEXT)))?;
        a.set_label(&mut search)?;
        a.mov(rbp, qword_ptr(rbp + NEXT))?;
        a.test(rbp, rbp)?;
        a.jz(none)?;
        a.mov(rsi, qword_ptr(rbp + THREAD_ID))?;
        a.cmp(rsi, qword_ptr(rsp))?;
        a.je(claim)?;
        system_call(a, Call::ProcessId)?;
        a.mov(edi, eax)?;
        a.xor(edx, edx)?;
        system_call(a, Call::SignalThread)?;
        a.cmp(eax, -ESRCH)?;
        a.jne(search)?;
        a.jmp(claim)?;

        a.set_label(&mut none)?;
        a.call(acquire)?;
        a.mov(rbp, rax)?;
        a.xchg(qword_ptr(rbx + FIRST_FILE), rax)?;
        a.mov(qword_ptr(rbp + NEXT), rax)?;

        a.set_label(&mut claim)?;
        a.pop(qword_ptr(rbp + THREAD_ID))?;
        a.mov(edi, ARCH_GET_FS)?;
        a.lea(rsi, ptr(rbp + OWNER))?;
        system_call(a, Call::SegmentControl)?;
        a.mov(edi, ARCH_SET_GS)?;
        a.mov(rsi, rbp)?;
        system_call(a, Call::SegmentControl)?;
        // Until a static program has set up its thread pointer, the quick check would fault on reading it.
        a.cmp(qword_ptr(rbp + OWNER), 0)?;
        a.setne(byte_ptr(rbx + READY))
    }
}
