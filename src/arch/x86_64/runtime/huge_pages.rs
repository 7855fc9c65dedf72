//! Start-up code that puts the hot code on 2 MiB pages, or quietly leaves it where it is.
//!
//! If the kernel can't make the file's own pages huge, it copies the code to anonymous memory and moves that into place
//! with `mremap`. Unlike `mmap`, that reports nothing to perf, which goes on attributing the addresses to the file.

use iced_x86::code_asm::*;
use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::{Assembled, Call, huge_heap, load_address, system_call};
use crate::arch::huge_pages::*;
use crate::arch::x86_64::X86_64;
use crate::elf::Binary;

const HUGE_PAGE: u64 = 2 << 20;
pub(super) const HUGE: i32 = HUGE_PAGE as i32;
/// With the flags, they keep a program's first stack pointer aligned.
const SAVED: [AsmRegister64; 15] = [
    rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15,
];

impl HugePages for X86_64 {
    fn huge_page_size(&self) -> u64 {
        HUGE_PAGE
    }

    fn code_mover(&self, _: &Binary, code: &HotCode, next: u64) -> Option<Vec<u8>> {
        let mut assembler = CodeAssembler::new(64).ok()?;
        let body = |a: &mut CodeAssembler, done| {
            collapse(a, code, done)?;
            if code.may_copy {
                copy(a, code, done)
            } else {
                Ok(())
            }
        };
        start_up(&mut assembler, next, body).ok()?;
        assembler.assemble(code.pages.start).ok()
    }

    fn heap_start_up(
        &self,
        binary: &Binary,
        heap: &Heap,
        state: u64,
        address: u64,
    ) -> Option<Vec<u8>> {
        huge_heap::assemble_start_up(heap, state, address, binary.entry()).ok()
    }

    fn stub_entry(&self, binary: &Binary, stub: u64) -> u64 {
        // For lazy binding, mold's entries first load `r11d` with a number.
        match binary.read(stub.wrapping_sub(6), 2) {
            Some([0x41, 0xbb]) => stub - 6,
            _ => stub,
        }
    }

    fn hook_offset(&self, stub: &[u8]) -> Option<u64> {
        let first = Decoder::new(64, stub, DecoderOptions::NONE).decode();
        Some(first.next_ip() * u64::from(first.mnemonic() == Mnemonic::Endbr64))
    }

    fn hook(&self, heap: &Heap, hook: Hook, state: u64, address: u64) -> Option<Vec<u8>> {
        huge_heap::assemble_hook(heap, hook, state, address).ok()
    }
}

/// Runs `body` with all saved. It gets the label of its end.
pub(super) fn start_up(
    a: &mut CodeAssembler,
    next: u64,
    body: impl FnOnce(&mut CodeAssembler, CodeLabel) -> Assembled,
) -> Assembled {
    let mut done = a.create_label();
    a.endbr64()?;
    a.pushfq()?;
    SAVED.into_iter().try_for_each(|it| a.push(it))?;
    body(a, done)?;
    a.set_label(&mut done)?;
    SAVED.into_iter().rev().try_for_each(|it| a.pop(it))?;
    a.popfq()?;
    a.jmp(next)
}

/// Has the kernel put the file's own pages together. That waits for other processors, so it is asked only if the two
/// ends of some huge page take a fault each.
fn collapse(a: &mut CodeAssembler, code: &HotCode, done: CodeLabel) -> Assembled {
    let advise = |a: &mut CodeAssembler, advice: u32| {
        a.mov(rdi, r12)?;
        a.mov(rsi, r13)?;
        a.sub(rsi, r12)?;
        a.mov(edx, advice)?;
        system_call(a, Call::Advise)?;
        a.test(rax, rax)
    };
    load_address(a, r12, code.pages.start)?;
    load_address(a, r13, code.hot_end)?;
    advise(a, MADV_HUGE)?;
    a.jnz(done)?;
    (0..USAGE_WORDS).try_for_each(|_| a.push(0))?;
    for (offset, faults) in [(0, rbx), (HUGE - 1, rbp)] {
        let mut page = a.create_label();
        a.lea(rsi, ptr(r12 + offset))?;
        a.set_label(&mut page)?;
        a.movzx(eax, byte_ptr(rsi))?;
        a.add(rsi, HUGE)?;
        a.cmp(rsi, r13)?;
        a.jb(page)?;
        a.mov(edi, RUSAGE_THREAD)?;
        a.mov(rsi, rsp)?;
        system_call(a, Call::Usage)?;
        // The count of the other faults follows.
        a.mov(faults, ptr(rsp + MINOR_FAULTS))?;
        a.add(faults, ptr(rsp + MINOR_FAULTS + 8))?;
    }
    // A refusal makes the two sums differ.
    a.add(rbp, rax)?;
    (0..USAGE_WORDS).try_for_each(|_| a.pop(rax))?;
    a.cmp(rbx, rbp)?;
    a.je(done)?;
    advise(a, MADV_COLLAPSE)?;
    a.jz(done)
}

/// An old kernel may not have loaded the file at a multiple of a huge page.
fn copy(a: &mut CodeAssembler, code: &HotCode, done: CodeLabel) -> Assembled {
    let (HotCode { pages, hot_end, .. }, mut release) = (code, a.create_label());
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

    on_copy(a, Call::Advise, MADV_HUGE, release)?;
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
    system_call(a, Call::Unmap)
}

pub(super) fn map(a: &mut CodeAssembler, protection: u32, flags: u32) -> Assembled {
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
