//! The start-up code and the hooks of `--huge-heap`.

use iced_x86::code_asm::*;
use iced_x86::{Code, Instruction, Register};

use super::huge_pages::{HUGE, map, start_up};
use super::{Assembled, Call, at, system_call};
use crate::arch::huge_pages::*;

/// Those that a call may change. With the return address they keep the stack aligned.
const CALLER_SAVED: [AsmRegister64; 9] = [rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11];
const ARGUMENTS: [AsmRegister32; 2] = [edi, esi];
const PAGE: u32 = 4096;

pub fn assemble_start_up(heap: &Heap, state: u64, address: u64, next: u64) -> Assembled<Vec<u8>> {
    let mut assembler = CodeAssembler::new(64)?;
    let mut paths = HINDRANCES.map(|_| assembler.create_label());
    start_up(&mut assembler, next, |a, done| {
        // An old loader that is run as a command may leave the stack unfit for calls.
        a.test(esp, 15)?;
        a.jnz(done)?;
        for limit in MEMORY_LIMITS {
            require_no_limit(a, limit, done)?;
        }
        for (path, (_, text)) in paths.into_iter().zip(HINDRANCES) {
            require_other_setting(a, path, text, done)?;
        }
        if let Some(allocator) = heap.allocator {
            grow_heap(a, allocator, (!heap.hooks.is_empty()).then_some(state))?;
        }
        if heap.has_pool() {
            make_pool(a, state, done)?;
        }
        Ok(())
    })?;
    for (label, (path, _)) in paths.iter_mut().zip(HINDRANCES) {
        assembler.set_label(label)?;
        assembler.db(path)?;
    }
    assembler.assemble(address)
}

fn through(a: &mut CodeAssembler, code: Code, slot: u64) -> Assembled {
    a.add_instruction(Instruction::with1(code, at(slot))?)
}

fn call(a: &mut CodeAssembler, function: Import) -> Assembled {
    match function.stub {
        Some(stub) => a.call(stub),
        None => through(a, Code::Call_rm64, function.slot),
    }
}

/// An instruction whose operands are a word of the state and a register.
fn on_word(a: &mut CodeAssembler, code: Code, word: u64, register: AsmRegister64) -> Assembled {
    let mut instruction = Instruction::with2(code, at(word), Register::from(register))?;
    instruction.set_has_lock_prefix(code == Code::Xadd_rm64_r64);
    a.add_instruction(instruction)
}

fn load(a: &mut CodeAssembler, register: AsmRegister64, word: u64) -> Assembled {
    let register = Register::from(register);
    a.add_instruction(Instruction::with2(Code::Mov_r64_rm64, register, at(word))?)
}

fn require_no_limit(a: &mut CodeAssembler, limit: u32, failed: CodeLabel) -> Assembled {
    a.push(0)?;
    a.push(0)?;
    a.xor(edi, edi)?;
    a.mov(esi, limit)?;
    a.xor(edx, edx)?;
    a.mov(r10, rsp)?;
    system_call(a, Call::ProcessLimit)?;
    a.pop(rax)?;
    a.pop(rcx)?;
    a.inc(rax)?;
    a.jnz(failed)
}

fn require_other_setting(
    a: &mut CodeAssembler,
    path: CodeLabel,
    text: [u8; 8],
    failed: CodeLabel,
) -> Assembled {
    a.mov(edi, AT_FDCWD)?;
    a.lea(rsi, ptr(path))?;
    a.mov(edx, O_CLOEXEC)?;
    system_call(a, Call::OpenAt)?;
    a.test(rax, rax)?;
    a.js(failed)?;
    a.push(0)?;
    a.mov(rdi, rax)?;
    a.mov(rsi, rsp)?;
    a.mov(edx, 8)?;
    system_call(a, Call::Read)?;
    system_call(a, Call::Close)?;
    a.pop(rax)?;
    a.test(rax, rax)?;
    a.jz(failed)?;
    a.mov(rcx, u64::from_le_bytes(text))?;
    a.cmp(rax, rcx)?;
    a.je(failed)
}

fn grow_heap(a: &mut CodeAssembler, allocator: Allocator, state: Option<u64>) -> Assembled {
    let allocate = |a: &mut CodeAssembler, size: u32| {
        a.mov(edi, size)?;
        call(a, allocator.malloc)
    };
    let free = |a: &mut CodeAssembler, block: AsmRegister64| {
        a.mov(rdi, block)?;
        call(a, allocator.free)
    };
    let find_end = |a: &mut CodeAssembler| {
        a.xor(edi, edi)?;
        system_call(a, Call::Break)
    };
    let mut done = a.create_label();
    find_end(a)?;
    a.lea(rbx, ptr(rax + HUGE))?;
    a.and(rbx, -HUGE)?;
    a.mov(rdi, rbx)?;
    a.mov(esi, HEAP_ROOM)?;
    map(a, READ_WRITE, MAP_MEMORY)?;
    a.mov(rdi, rax)?;
    system_call(a, Call::Unmap)?;
    a.cmp(rdi, rbx)?;
    a.jne(done)?;
    allocate(a, FIRST_BLOCK)?;
    free(a, rax)?;

    // If the next block doesn't end near the heap's end, this is another allocator, or the user has tuned it.
    allocate(a, BLOCK)?;
    a.mov(rbx, rax)?;
    find_end(a)?;
    a.lea(rbp, ptr(rax - BLOCK as i32))?;
    a.sub(rbp, rbx)?;
    free(a, rbx)?;
    a.cmp(rbp, 2 * HUGE)?;
    a.jae(done)?;

    // An unused block makes the first huge page, at `rbp`, start where the small heap ends.
    a.lea(rbp, ptr(rbx + (SMALL_HEAP as i32 + HUGE - 1)))?;
    a.and(rbp, -HUGE)?;
    a.lea(rdi, ptr(rbp - SMALL_HEAP as i32))?;
    a.sub(rdi, rbx)?;
    call(a, allocator.malloc)?;

    // Two blocks at a time keep the stack aligned.
    for _ in 0..allocator.block_count() / 2 {
        allocate(a, BLOCK)?;
        a.mov(rbx, rax)?;
        allocate(a, BLOCK)?;
        a.push(rbx)?;
        a.push(rax)?;
    }
    if allocator.is_pinned {
        allocate(a, PIN)?;
        if let Some(state) = state {
            on_word(a, Code::Mov_rm64_r64, state + PINNED, rax)?;
        }
    }
    for _ in 0..allocator.block_count() / 2 {
        a.pop(rax)?;
        a.pop(rbx)?;
        free(a, rax)?;
        free(a, rbx)?;
    }
    allocate(a, allocator.joined_size())?;
    a.test(rax, rax)?;
    a.jz(done)?;
    a.mov(rbx, rax)?;
    a.lea(rdi, ptr(rax + HUGE))?;
    a.and(rdi, -HUGE)?;
    a.mov(esi, allocator.joined_size() - HUGE as u32)?;
    a.mov(edx, MADV_DONTNEED)?;
    system_call(a, Call::Advise)?;
    free(a, rbx)?;

    find_end(a)?;
    a.and(rax, -HUGE)?;
    a.sub(rax, rbp)?;
    a.jbe(done)?;
    a.mov(rdi, rbp)?;
    a.mov(rsi, rax)?;
    a.mov(edx, MADV_HUGE)?;
    system_call(a, Call::Advise)?;
    a.set_label(&mut done)?;
    a.zero_bytes()
}

fn make_pool(a: &mut CodeAssembler, state: u64, failed: CodeLabel) -> Assembled {
    a.xor(edi, edi)?;
    a.mov(esi, POOL)?;
    map(a, READ_WRITE, MAP_MEMORY | MAP_NORESERVE)?;
    a.test(rax, rax)?;
    a.js(failed)?;
    a.mov(rdi, rax)?;
    a.mov(edx, MADV_HUGE)?;
    system_call(a, Call::Advise)?;
    a.add(rdi, rsi)?;
    on_word(a, Code::Mov_rm64_r64, state + POOL_END, rdi)?;
    on_word(a, Code::Mov_rm64_r64, state + POOL_LEFT, rsi)
}

pub fn assemble_hook(heap: &Heap, hook: Hook, state: u64, address: u64) -> Assembled<Vec<u8>> {
    let mut assembler = CodeAssembler::new(64)?;
    let a = &mut assembler;
    let mut onward = a.create_label();
    match hook.kind {
        HookKind::Room => give_back(a, heap, state, true)?,
        HookKind::Map => {
            give_back(a, heap, state, true)?;
            answer_from_pool(a, state, onward)?
        }
        HookKind::Limit(argument) => {
            let mut is_memory = a.create_label();
            for limit in MEMORY_LIMITS {
                a.cmp(ARGUMENTS[usize::from(argument)], limit)?;
                a.je(is_memory)?;
            }
            a.jmp(onward)?;
            a.set_label(&mut is_memory)?;
            give_back(a, heap, state, false)?;
        }
        HookKind::Lock => give_back(a, heap, state, false)?,
    }
    a.set_label(&mut onward)?;
    through(a, Code::Jmp_rm64, hook.slot)?;
    assembler.assemble(address)
}

/// The arguments are those of `mmap`.
fn answer_from_pool(a: &mut CodeAssembler, state: u64, onward: CodeLabel) -> Assembled {
    let (mut is_plain, mut too_late) = (a.create_label(), a.create_label());
    for address_or_offset in [rdi, r9] {
        a.test(address_or_offset, address_or_offset)?;
        a.jnz(onward)?;
    }
    a.cmp(edx, READ_WRITE)?;
    a.jne(onward)?;
    a.cmp(ecx, MAP_MEMORY)?;
    a.je(is_plain)?;
    a.cmp(ecx, MAP_MEMORY | MAP_NORESERVE)?;
    a.jne(onward)?;
    a.set_label(&mut is_plain)?;
    a.cmp(rsi, LEAST_PIECE as i32)?;
    a.jb(onward)?;
    a.cmp(rsi, GREATEST_PIECE as i32)?;
    a.ja(onward)?;
    a.test(esi, PAGE - 1)?;
    a.jnz(onward)?;
    // What is left goes below zero only in a race, and so can't wrap.
    on_word(a, Code::Cmp_rm64_r64, state + POOL_LEFT, rsi)?;
    a.jl(onward)?;
    a.push(rcx)?;
    a.mov(rcx, rsi)?;
    a.neg(rcx)?;
    on_word(a, Code::Xadd_rm64_r64, state + POOL_LEFT, rcx)?;
    a.cmp(rcx, rsi)?;
    a.jl(too_late)?;
    load(a, rax, state + POOL_END)?;
    a.sub(rax, rcx)?;
    a.pop(rcx)?;
    a.ret()?;
    a.set_label(&mut too_late)?;
    a.pop(rcx)
}

fn give_back(a: &mut CodeAssembler, heap: &Heap, state: u64, only_if_scarce: bool) -> Assembled {
    let (mut is_scarce, mut done) = (a.create_label(), a.create_label());
    CALLER_SAVED.into_iter().try_for_each(|it| a.push(it))?;
    load(a, rax, state + PINNED)?;
    load(a, rcx, state + POOL_LEFT)?;
    a.or(rax, rcx)?;
    a.jz(done)?;
    if only_if_scarce {
        a.xor(edi, edi)?;
        a.mov(esi, AMPLE_ROOM)?;
        map(a, 0, MAP_MEMORY)?;
        a.test(rax, rax)?;
        a.js(is_scarce)?;
        a.mov(rdi, rax)?;
        system_call(a, Call::Unmap)?;
        a.jmp(done)?;
    }
    a.set_label(&mut is_scarce)?;
    if let Some(allocator) = heap.allocator {
        a.xor(edi, edi)?;
        on_word(a, Code::Xchg_rm64_r64, state + PINNED, rdi)?;
        call(a, allocator.free)?;
    }
    a.xor(esi, esi)?;
    on_word(a, Code::Xchg_rm64_r64, state + POOL_LEFT, rsi)?;
    a.test(rsi, rsi)?;
    a.jle(done)?;
    load(a, rdi, state + POOL_END)?;
    a.sub(rdi, rsi)?;
    system_call(a, Call::Unmap)?;
    a.set_label(&mut done)?;
    CALLER_SAVED.into_iter().rev().try_for_each(|it| a.pop(it))
}
