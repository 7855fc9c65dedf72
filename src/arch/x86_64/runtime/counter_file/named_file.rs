//! Maps a counter file under the name that llvm-bolt's callers look for. Its counters are atomic, so processes may
//! share it.
//!
//! Registers: `rbx` the state, `r12` the name and then a buffer, `r13` the tries so far, `r14` the file's descriptor.

use iced_x86::code_asm::*;

use super::{EOPNOTSUPP, MAP_SCRATCH, MAP_SHARED, OPEN_FILE, fail_if_negative, map};
use crate::arch::x86_64::runtime::{Assembled, Call, Routines, load_address, system_call};
use crate::arch::{NAME_LIMIT, Naming, Text};

const BUFFER: i32 = NAME_LIMIT as i32;
const SCRATCH_SIZE: u32 = 2 * NAME_LIMIT as u32;
const TRIES: u32 = 4;
/// A program and its libraries may be given one name. All but the first then add a multiple of this to the process
/// id, which is always lower.
const ID_STEP: i32 = 10_000_000;
/// So that the sum fits 32 bits.
const IDS: u32 = 400;

const STATUS: u32 = 5;
const UNLINK: u32 = 87;
/// Offsets in `struct stat`.
const MODE: i32 = BUFFER + 24;
const SIZE: i32 = BUFFER + 48;
const S_IFMT: u32 = 0xf000;
const S_IFREG: u32 = 0x8000;
const LOCK_EX: u32 = 2;
const LOCK_UN: u32 = 8;

fn call_on_file(a: &mut CodeAssembler, number: u32) -> Assembled {
    a.mov(rdi, r14)?;
    a.mov(eax, number)?;
    a.syscall()
}

fn write_at(a: &mut CodeAssembler, text: Text, offset: u64, failed: CodeLabel) -> Assembled {
    load_address(a, rsi, text.address)?;
    a.mov(rdx, text.size)?;
    a.mov(r10, offset)?;
    call_on_file(a, Call::WriteAt as u32)?;
    a.cmp(rax, rdx)?;
    a.jne(failed)
}

impl Routines<'_> {
    /// If no file can be had, the counters are plain memory.
    pub(in crate::arch::x86_64::runtime) fn acquire_named_file(
        &self,
        a: &mut CodeAssembler,
    ) -> Assembled {
        let [mut failed, mut done] = [(); 2].map(|()| a.create_label());
        a.or(r14, -1)?;
        a.xor(edi, edi)?;
        map(a, SCRATCH_SIZE.into(), MAP_SCRATCH)?;
        a.mov(r12, rax)?;
        fail_if_negative(a, failed)?;
        self.check_size_limit(a, failed)?;
        self.open_own_file(a, failed)?;
        self.map_counters(a, MAP_SHARED)?;
        a.test(rax, rax)?;
        a.jns(done)?;

        a.set_label(&mut failed)?;
        self.fall_back_to_memory(a)?;

        a.set_label(&mut done)?;
        // The mapping would keep the lock past the descriptor's end.
        a.mov(esi, LOCK_UN)?;
        call_on_file(a, Call::Lock as u32)?;
        system_call(a, Call::Close)?;
        a.mov(rdi, r12)?;
        a.mov(esi, SCRATCH_SIZE)?;
        system_call(a, Call::Unmap)
    }

    /// The scratch memory is zero, which ends the name.
    fn spell_name(&self, a: &mut CodeAssembler) -> Assembled {
        load_address(a, rsi, self.folder.address)?;
        a.mov(rdi, r12)?;
        a.mov(rcx, self.folder.size - 1)?;
        a.rep().movsb()?;
        if self.naming != Naming::WithProcessId {
            return Ok(());
        }
        let mut digit = a.create_label();
        system_call(a, Call::ProcessId)?;
        a.imul_3(ecx, r13d, ID_STEP)?;
        a.add(eax, ecx)?;
        a.lea(rsi, ptr(r12 + BUFFER))?;
        a.add(rsi, 16)?;
        a.mov(rdx, u64::from_le_bytes(*b".fdata\0\0"))?;
        a.mov(qword_ptr(rsi), rdx)?;
        a.mov(ecx, 10)?;
        a.set_label(&mut digit)?;
        a.xor(edx, edx)?;
        a.div(ecx)?;
        a.add(edx, i32::from(b'0'))?;
        a.dec(rsi)?;
        a.mov(byte_ptr(rsi), dl)?;
        a.test(eax, eax)?;
        a.jnz(digit)?;
        a.mov(al, i32::from(b'.'))?;
        a.stosb()?;
        // Ten digits and the ending, at most.
        a.mov(ecx, 16)?;
        a.rep().movsb()
    }

    /// Leaves the file open, locked, and whole.
    fn open_own_file(&self, a: &mut CodeAssembler, failed: CodeLabel) -> Assembled {
        let [mut open, mut foreign, mut empty, mut sized, mut ready] =
            [(); 5].map(|()| a.create_label());
        a.xor(r13d, r13d)?;
        a.set_label(&mut open)?;
        self.spell_name(a)?;
        a.mov(rdi, r12)?;
        a.mov(esi, OPEN_FILE)?;
        a.mov(edx, 0o666)?;
        system_call(a, Call::Open)?;
        a.mov(r14, rax)?;
        fail_if_negative(a, failed)?;
        a.mov(esi, LOCK_EX)?;
        call_on_file(a, Call::Lock as u32)?;
        a.lea(rsi, ptr(r12 + BUFFER))?;
        call_on_file(a, STATUS)?;
        fail_if_negative(a, failed)?;
        a.mov(eax, dword_ptr(r12 + MODE))?;
        a.and(eax, S_IFMT)?;
        a.cmp(eax, S_IFREG)?;
        a.jne(failed)?;
        a.mov(rax, qword_ptr(r12 + SIZE))?;
        a.test(rax, rax)?;
        a.jz(empty)?;
        a.mov(rdx, self.file_size() + self.plan.size)?;
        a.cmp(rax, rdx)?;
        a.jne(foreign)?;
        a.mov(rdx, self.header.size)?;
        system_call(a, Call::Read)?;
        load_address(a, rdi, self.header.address)?;
        a.mov(rcx, rdx)?;
        a.repe().cmpsb()?;
        a.je(ready)?;

        // Some other profile. Its writer may have it mapped still, and would fault if it shrank.
        a.set_label(&mut foreign)?;
        let has_other_names = self.naming == Naming::WithProcessId;
        if !has_other_names {
            a.mov(rdi, r12)?;
            a.mov(eax, UNLINK)?;
            a.syscall()?;
        }
        call_on_file(a, Call::Close as u32)?;
        a.or(r14, -1)?;
        a.inc(r13d)?;
        a.cmp(r13d, if has_other_names { IDS } else { TRIES })?;
        a.jb(open)?;
        a.jmp(failed)?;

        // With its blocks reserved, a full disk can't kill the program at a probe.
        a.set_label(&mut empty)?;
        a.xor(esi, esi)?;
        a.xor(edx, edx)?;
        a.mov(r10, self.file_size())?;
        call_on_file(a, Call::Allocate as u32)?;
        a.cmp(rax, -EOPNOTSUPP)?;
        a.je(sized)?;
        fail_if_negative(a, failed)?;
        a.set_label(&mut sized)?;
        write_at(a, self.plan, self.file_size(), failed)?;
        write_at(a, self.header, 0, failed)?;
        a.set_label(&mut ready)?;
        a.zero_bytes()
    }
}
