//! The code that an instrumented program carries to keep its counts. It uses raw system calls and no libc, as it may
//! run before any is ready. It keeps every register and flag.
//!
//! It makes system calls only when it first runs, as the program may later forbid them to itself.

mod counter_file;
mod entry_check;
mod frames;
mod huge_heap;
mod huge_pages;
mod stripes;
mod transfers;

pub use frames::frame_program;

use iced_x86::code_asm::{AsmRegister64, CodeAssembler, eax};
use iced_x86::{Code, IcedError, Instruction, MemoryOperand, Register};

use super::encode::TRAP;
use crate::arch::{Runtime, RuntimeLayout};

type Assembled<T = ()> = Result<T, IcedError>;
type Routine<'r> = &'r dyn Fn(&mut CodeAssembler) -> Assembled;

pub const LAYOUT: RuntimeLayout = RuntimeLayout {
    check: 0,
    record: 0xc00,
    record_with_clock: None,
    count: 0xf00,
    code_size: 0x1000,
    initializer_size: 0x40,
    frame_program_size: 0x240,
    state_size: STATE_SIZE,
};

/// Zero-filled data: a page that `fork` wipes, and one that it doesn't. The counters follow.
const STATE_SIZE: u64 = 0x2000;
/// Whether a thread of this process has taken a set of counters.
const HAS_SET: i32 = 0;
const LOCK: i32 = 4;
/// In place of [`STARTED`], where each process has a file.
const STARTED_IN_PROCESS: i32 = 8;
/// For each set, the thread pointer for which this process took it.
const TAKERS: i32 = 0x10;
const HAS_WARNED: i32 = 0x1000;
/// Zero until the counter file is mapped, and then one of the two values below.
const STARTED: i32 = 0x1004;
const WITH_ONE_SET: i32 = 1;
const WITH_SETS: i32 = 2;
/// The rest of the page is a buffer.
const BUFFER: i32 = 0x1010;

/// Assembles one program's routines.
struct Routines<'r>(&'r Runtime);

impl std::ops::Deref for Routines<'_> {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.0
    }
}

pub fn assemble(runtime: &Runtime) -> Assembled<Vec<u8>> {
    let mut code = Vec::new();
    let routines: [(u64, Routine); 3] = [
        (LAYOUT.check, &|a| Routines(runtime).entry_check(a)),
        (LAYOUT.record, &|a| Routines(runtime).record(a)),
        (LAYOUT.count, &|a| Routines(runtime).count(a)),
    ];
    for (offset, routine) in routines {
        assert!(code.len() as u64 <= offset, "a routine outgrew its room");
        code.resize(offset as usize, TRAP);
        let mut a = CodeAssembler::new(64)?;
        routine(&mut a)?;
        code.extend(a.assemble(runtime.address + offset)?);
    }
    code.resize(LAYOUT.code_size as usize, TRAP);
    Ok(code)
}

fn at(address: u64) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, address as i64)
}

fn load_address(a: &mut CodeAssembler, register: AsmRegister64, address: u64) -> Assembled {
    a.add_instruction(Instruction::with2(
        Code::Lea_r64_m,
        Register::from(register),
        at(address),
    )?)
}

/// The numbers are those of x86-64, whatever rbolt itself runs on.
#[derive(Clone, Copy)]
enum Call {
    Read = 0,
    Write = 1,
    Open = 2,
    Close = 3,
    Seek = 8,
    Map = 9,
    Protect = 10,
    Unmap = 11,
    Break = 12,
    MaskSignals = 14,
    WriteAt = 18,
    Yield = 24,
    Remap = 25,
    Advise = 28,
    ProcessId = 39,
    Lock = 73,
    Truncate = 77,
    MakeFolder = 83,
    Limit = 97,
    Usage = 98,
    UserId = 102,
    EffectiveUserId = 107,
    OpenAt = 257,
    Allocate = 285,
    ProcessLimit = 302,
}

fn system_call(a: &mut CodeAssembler, call: Call) -> Assembled {
    a.mov(eax, call as u32)?;
    a.syscall()
}
