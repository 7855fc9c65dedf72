//! Start-up code that moves the hot code onto 2 MiB pages, or quietly leaves it where it is.
//!
//! Few kernels give a file's pages huge mappings, so it copies the code to anonymous memory and moves that into place
//! with `mremap`. Unlike `mmap`, that reports nothing to perf, which goes on attributing the addresses to the file.

use std::ops::Range;

use iced_x86::code_asm::*;

use super::{Assembled, Call, load_address, system_call};
use crate::arch::HugePages;
use crate::arch::x86_64::X86_64;
use crate::elf::Binary;

const HUGE_PAGE: u64 = 2 << 20;
const HUGE: i32 = HUGE_PAGE as i32;
const READ_WRITE: u32 = 3;
const READ_EXECUTE: u32 = 5;
/// Private and anonymous.
const MAP_MEMORY: u32 = 0x22;
const MAP_FIXED_NOREPLACE: u32 = 0x10_0000;
const MADV_HUGEPAGE: u32 = 14;
/// `MREMAP_MAYMOVE | MREMAP_FIXED`.
const MOVE_TO: u32 = 3;
const SAVED: [AsmRegister64; 14] = [
    rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14,
];

impl HugePages for X86_64 {
    fn huge_page_size(&self) -> u64 {
        HUGE_PAGE
    }

    fn start_up_size(&self) -> u64 {
        0x200
    }

    fn start_up(&self, binary: &Binary, pages: Range<u64>, hot_end: u64) -> Option<Vec<u8>> {
        assemble(pages, hot_end, binary.entry()).ok()
    }
}

fn assemble(pages: Range<u64>, hot_end: u64, entry: u64) -> Assembled<Vec<u8>> {
    let mut assembler = CodeAssembler::new(64)?;
    let a = &mut assembler;
    let (mut release, mut done) = (a.create_label(), a.create_label());
    a.pushfq()?;
    SAVED
        .into_iter()
        .try_for_each(|register| a.push(register))?;

    // The huge pages are `rbx` to `rbp`, of which `r12` to `r13` hold code.
    load_address(a, r12, pages.start)?;
    load_address(a, r13, pages.end)?;
    a.mov(rbx, r12)?;
    a.and(rbx, -HUGE)?;
    load_address(a, rbp, hot_end + HUGE_PAGE - 1)?;
    a.and(rbp, -HUGE)?;
    a.cmp(r13, rbp)?;
    a.cmova(r13, rbp)?;
    claim(a, rbx, r12, done)?;
    claim(a, r13, rbp, done)?;

    // From here `rbp` is their size, and `r14` an aligned place to build them in.
    a.sub(rbp, rbx)?;
    a.xor(edi, edi)?;
    a.lea(rsi, ptr(rbp + HUGE))?;
    map(a, READ_WRITE, MAP_MEMORY)?;
    a.test(rax, rax)?;
    a.js(done)?;
    a.lea(r14, ptr(rax + HUGE))?;
    a.and(r14, -HUGE)?;
    // Give back the slack at both ends.
    a.mov(rdi, rax)?;
    a.mov(rsi, r14)?;
    a.sub(rsi, rax)?;
    system_call(a, Call::Unmap)?;
    a.neg(rsi)?;
    a.add(rsi, HUGE)?;
    a.lea(rdi, ptr(r14 + rbp))?;
    system_call(a, Call::Unmap)?;

    on_copy(a, Call::Advise, MADV_HUGEPAGE, release)?;
    a.mov(rsi, r12)?;
    a.lea(rdi, ptr(r14 + r12))?;
    a.sub(rdi, rbx)?;
    a.mov(rcx, r13)?;
    a.sub(rcx, r12)?;
    a.rep().movsb()?;
    on_copy(a, Call::Protect, READ_EXECUTE, release)?;
    a.mov(rdx, rbp)?;
    a.mov(r10d, MOVE_TO)?;
    a.mov(r8, rbx)?;
    system_call(a, Call::Remap)?;
    a.cmp(rax, rbx)?;
    a.je(done)?;

    a.set_label(&mut release)?;
    system_call(a, Call::Unmap)?;
    a.set_label(&mut done)?;
    SAVED
        .into_iter()
        .rev()
        .try_for_each(|register| a.pop(register))?;
    a.popfq()?;
    a.jmp(entry)?;
    assembler.assemble(pages.start)
}

fn map(a: &mut CodeAssembler, protection: u32, flags: u32) -> Assembled {
    a.mov(edx, protection)?;
    a.mov(r10d, flags)?;
    a.or(r8, -1)?;
    a.xor(r9d, r9d)?;
    system_call(a, Call::Map)
}

/// Takes the addresses from `start` to `end`, so that the move can't replace someone else's mapping.
fn claim(
    a: &mut CodeAssembler,
    start: AsmRegister64,
    end: AsmRegister64,
    failed: CodeLabel,
) -> Assembled {
    let mut claimed = a.create_label();
    a.mov(rdi, start)?;
    a.mov(rsi, end)?;
    a.sub(rsi, start)?;
    a.jz(claimed)?;
    map(a, 0, MAP_MEMORY | MAP_FIXED_NOREPLACE)?;
    a.cmp(rax, start)?;
    a.jne(failed)?;
    a.set_label(&mut claimed)
}

/// A system call that takes the copy's address and size, which stay in `rdi` and `rsi`.
fn on_copy(a: &mut CodeAssembler, call: Call, argument: u32, failed: CodeLabel) -> Assembled {
    a.mov(rdi, r14)?;
    a.mov(rsi, rbp)?;
    a.mov(edx, argument)?;
    system_call(a, call)?;
    a.test(rax, rax)?;
    a.jnz(failed)
}
