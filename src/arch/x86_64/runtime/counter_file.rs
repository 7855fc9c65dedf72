//! Finds a counter file that no one else is using, and maps it, so that no way of ending can lose the counts.
//!
//! The mapping holds the file's lock, so no descriptor stays open and the file is free again when the process ends.
//!
//! Registers: `rbx` the state, `r12` scratch memory, `r13` the folder's descriptor, `r14` a file's, `r15` the
//! folder's name and then the file's number.

mod named_file;

use iced_x86::code_asm::*;

use super::{Assembled, Call, HAS_WARNED, Routines, STATE_SIZE, load_address, system_call};
use crate::arch::Text;

/// A path, and then the environment, which the kernel limits to less than this.
const SCRATCH_SIZE: u32 = 8 << 20;
const PATH_LIMIT: i32 = 4096;
const FILE_LIMIT: i32 = 0x1_0000;

const READ_WRITE: u32 = 3;
const MAP_SHARED: u32 = 0x1;
const MAP_FIXED: u32 = 0x10;
/// Private, anonymous, and with no swap reserved.
const MAP_SCRATCH: u32 = 0x4022;
pub(super) const O_CLOEXEC: u32 = 0x8_0000;
/// `O_PATH | O_DIRECTORY`.
const OPEN_FOLDER: u32 = 0x21_0000 | O_CLOEXEC;
/// `O_RDWR | O_CREAT | O_NOFOLLOW`.
const OPEN_FILE: u32 = 0x2_0042 | O_CLOEXEC;
/// `LOCK_EX | LOCK_NB`.
const TRY_LOCK: u32 = 6;
const RLIMIT_FSIZE: u32 = 1;
const EAGAIN: i32 = 11;
const EACCES: i32 = 13;
const EOPNOTSUPP: i32 = 95;

fn map(a: &mut CodeAssembler, size: u64, flags: u32) -> Assembled {
    a.mov(rsi, size)?;
    a.mov(edx, READ_WRITE)?;
    a.mov(r10d, flags)?;
    a.mov(r8, r14)?;
    a.xor(r9d, r9d)?;
    system_call(a, Call::Map)
}

fn close(a: &mut CodeAssembler, descriptor: AsmRegister64) -> Assembled {
    a.mov(rdi, descriptor)?;
    system_call(a, Call::Close)?;
    a.or(descriptor, -1)
}

fn fail_if_negative(a: &mut CodeAssembler, failed: CodeLabel) -> Assembled {
    a.test(rax, rax)?;
    a.js(failed)
}

/// Opens or makes the file that `rsi` names, in the folder.
fn open_file(a: &mut CodeAssembler) -> Assembled {
    a.mov(rdi, r13)?;
    a.mov(edx, OPEN_FILE)?;
    a.mov(r10d, 0o666)?;
    system_call(a, Call::OpenAt)?;
    a.mov(r14, rax)
}

/// Writes `text` at the start of the open file.
fn write_text(a: &mut CodeAssembler, text: Text, failed: CodeLabel) -> Assembled {
    a.mov(rdi, r14)?;
    load_address(a, rsi, text.address)?;
    a.mov(rdx, text.size)?;
    a.xor(r10d, r10d)?;
    system_call(a, Call::WriteAt)?;
    a.cmp(rax, rdx)?;
    a.jne(failed)
}

impl Routines<'_> {
    /// If no file can be had, the counters are plain memory.
    pub(super) fn acquire_file(&self, a: &mut CodeAssembler) -> Assembled {
        let [mut failed, mut done] = [(); 2].map(|()| a.create_label());
        a.or(r13, -1)?;
        a.or(r14, -1)?;
        a.xor(edi, edi)?;
        map(a, SCRATCH_SIZE.into(), MAP_SCRATCH)?;
        a.mov(r12, rax)?;
        fail_if_negative(a, failed)?;
        self.check_size_limit(a, failed)?;
        self.choose_folder(a)?;
        open_folder(a, failed)?;
        self.write_plan(a, failed)?;
        self.lock_free_file(a, failed)?;
        self.map_file(a, failed)?;
        a.jmp(done)?;

        a.set_label(&mut failed)?;
        self.fall_back_to_memory(a)?;

        a.set_label(&mut done)?;
        close(a, r14)?;
        close(a, r13)?;
        a.mov(rdi, r12)?;
        a.mov(esi, SCRATCH_SIZE)?;
        system_call(a, Call::Unmap)
    }

    /// Warns, the first time, and maps plain memory for the counters.
    fn fall_back_to_memory(&self, a: &mut CodeAssembler) -> Assembled {
        let mut quiet = a.create_label();
        a.bts(dword_ptr(rbx + HAS_WARNED), 0)?;
        a.jc(quiet)?;
        a.mov(edi, 2)?;
        load_address(a, rsi, self.warning.address)?;
        a.mov(rdx, self.warning.size)?;
        system_call(a, Call::Write)?;
        a.set_label(&mut quiet)?;
        self.map_counters(a, MAP_SCRATCH)
    }

    /// A write beyond the limit would raise a signal that kills the program.
    fn check_size_limit(&self, a: &mut CodeAssembler, failed: CodeLabel) -> Assembled {
        a.push(-1)?;
        a.push(-1)?;
        a.mov(edi, RLIMIT_FSIZE)?;
        a.mov(rsi, rsp)?;
        system_call(a, Call::Limit)?;
        a.pop(rax)?;
        a.pop(rdx)?;
        a.mov(rdx, self.file_size() + self.plan.size)?;
        a.cmp(rax, rdx)?;
        a.jb(failed)
    }

    fn map_counters(&self, a: &mut CodeAssembler, flags: u32) -> Assembled {
        load_address(a, rdi, self.state + STATE_SIZE)?;
        map(a, self.file_size(), flags | MAP_FIXED)
    }

    /// The environment's choice, unless the program has more rights than whoever set it.
    fn choose_folder(&self, a: &mut CodeAssembler) -> Assembled {
        let [mut read, mut all_read, mut entry, mut chosen] = [(); 4].map(|()| a.create_label());
        load_address(a, r15, self.folder.address)?;
        system_call(a, Call::UserId)?;
        a.mov(ebp, eax)?;
        system_call(a, Call::EffectiveUserId)?;
        a.cmp(eax, ebp)?;
        a.jne(chosen)?;
        load_address(a, rdi, self.environment_path.address)?;
        a.mov(esi, O_CLOEXEC)?;
        system_call(a, Call::Open)?;
        a.mov(r14, rax)?;
        a.lea(rbp, ptr(r12 + PATH_LIMIT))?;
        a.set_label(&mut read)?;
        a.mov(rdi, r14)?;
        a.mov(rsi, rbp)?;
        // The end stays zero, which stops every scan below.
        a.lea(rdx, ptr(r12 + (SCRATCH_SIZE as i32 - PATH_LIMIT)))?;
        a.sub(rdx, rbp)?;
        system_call(a, Call::Read)?;
        a.test(rax, rax)?;
        a.jle(all_read)?;
        a.add(rbp, rax)?;
        a.jmp(read)?;
        a.set_label(&mut all_read)?;
        close(a, r14)?;

        a.lea(rdx, ptr(r12 + PATH_LIMIT))?;
        a.set_label(&mut entry)?;
        a.cmp(rdx, rbp)?;
        a.jae(chosen)?;
        a.mov(rsi, rdx)?;
        a.mov(rdi, rdx)?;
        a.xor(eax, eax)?;
        a.or(rcx, -1)?;
        a.repne().scasb()?;
        a.mov(rdx, rdi)?;
        load_address(a, rdi, self.variable.address)?;
        a.mov(rcx, self.variable.size)?;
        a.repe().cmpsb()?;
        a.jne(entry)?;
        a.cmp(byte_ptr(rsi), 0)?;
        a.cmovne(r15, rsi)?;
        a.set_label(&mut chosen)?;
        a.zero_bytes()
    }

    /// The plan says what the counters count. Every writer writes the same bytes, so they may race.
    fn write_plan(&self, a: &mut CodeAssembler, failed: CodeLabel) -> Assembled {
        let mut written = a.create_label();
        load_address(a, rsi, self.plan_name.address)?;
        open_file(a)?;
        // Another user made it.
        a.cmp(rax, -EACCES)?;
        a.je(written)?;
        fail_if_negative(a, failed)?;
        a.mov(rdi, r14)?;
        a.xor(esi, esi)?;
        a.mov(edx, 2)?;
        system_call(a, Call::Seek)?;
        a.mov(rdx, self.plan.size)?;
        a.cmp(rax, rdx)?;
        a.je(written)?;
        write_text(a, self.plan, failed)?;
        a.set_label(&mut written)?;
        close(a, r14)
    }

    fn lock_free_file(&self, a: &mut CodeAssembler, failed: CodeLabel) -> Assembled {
        let [mut next, mut digit, mut decimal] = [(); 3].map(|()| a.create_label());
        load_address(a, rsi, self.counter_name.address)?;
        a.mov(rdi, r12)?;
        a.mov(rcx, self.counter_name.size)?;
        a.rep().movsb()?;
        a.or(r15, -1)?;
        a.set_label(&mut next)?;
        close(a, r14)?;
        a.inc(r15)?;
        a.cmp(r15, FILE_LIMIT)?;
        a.je(failed)?;
        a.mov(edx, r15d)?;
        a.mov(ecx, 4)?;
        a.set_label(&mut digit)?;
        a.mov(eax, edx)?;
        a.and(eax, 0xf)?;
        a.cmp(eax, 10)?;
        a.jb(decimal)?;
        a.add(eax, i32::from(b'a' - b'0' - 10))?;
        a.set_label(&mut decimal)?;
        a.add(eax, i32::from(b'0'))?;
        a.mov(byte_ptr(r12 + rcx + (self.number_offset as i32 - 1)), al)?;
        a.shr(edx, 4)?;
        a.dec(ecx)?;
        a.jnz(digit)?;

        a.mov(rsi, r12)?;
        open_file(a)?;
        a.cmp(rax, -EACCES)?;
        a.je(next)?;
        fail_if_negative(a, failed)?;
        a.mov(rdi, r14)?;
        a.mov(esi, TRY_LOCK)?;
        system_call(a, Call::Lock)?;
        a.cmp(rax, -EAGAIN)?;
        a.je(next)?;
        fail_if_negative(a, failed)
    }

    fn map_file(&self, a: &mut CodeAssembler, failed: CodeLabel) -> Assembled {
        let mut sized = a.create_label();
        write_text(a, self.header, failed)?;
        // With its blocks reserved, a full disk can't kill the program at a probe.
        a.xor(esi, esi)?;
        a.xor(edx, edx)?;
        a.mov(r10, self.file_size())?;
        system_call(a, Call::Allocate)?;
        a.cmp(rax, -EOPNOTSUPP)?;
        a.jne(sized)?;
        a.mov(rsi, r10)?;
        system_call(a, Call::Truncate)?;
        a.set_label(&mut sized)?;
        fail_if_negative(a, failed)?;
        self.map_counters(a, MAP_SHARED)?;
        fail_if_negative(a, failed)
    }
}

/// Copies the folder's name to the scratch memory, making each folder on the way, and opens it.
fn open_folder(a: &mut CodeAssembler, failed: CodeLabel) -> Assembled {
    let [mut next, mut make, mut copy] = [(); 3].map(|()| a.create_label());
    a.or(rbp, -1)?;
    a.set_label(&mut next)?;
    a.inc(rbp)?;
    a.cmp(rbp, PATH_LIMIT - 1)?;
    a.je(failed)?;
    a.movzx(edx, byte_ptr(r15 + rbp))?;
    a.test(edx, edx)?;
    a.jz(make)?;
    a.cmp(edx, i32::from(b'/'))?;
    a.jne(copy)?;
    a.set_label(&mut make)?;
    a.mov(rdi, r12)?;
    a.mov(esi, 0o777)?;
    system_call(a, Call::MakeFolder)?;
    a.set_label(&mut copy)?;
    a.mov(byte_ptr(r12 + rbp), dl)?;
    a.test(edx, edx)?;
    a.jnz(next)?;
    a.mov(esi, OPEN_FOLDER)?;
    system_call(a, Call::Open)?;
    a.mov(r13, rax)?;
    fail_if_negative(a, failed)
}
