//! The code that an instrumented program carries to keep its counts. It uses raw system calls and no libc, as it may
//! run before any is ready. It keeps every register and flag.
//!
//! It makes system calls only when it first runs, as the program may later forbid them to itself.

mod counter_file;
mod entry_check;
mod frames;
pub mod huge_pages;
mod transfers;

pub use counter_file::named_file;
pub use frames::{FRAME_PROGRAM_SIZE, frame_program};

use iced_x86::code_asm::{AsmRegister64, CodeAssembler, eax};
use iced_x86::{Code, IcedError, Instruction, MemoryOperand, Register};

use super::encode::TRAP;
use super::probe::Sharing;

type Assembled<T = ()> = Result<T, IcedError>;
type Routine<'r> = &'r dyn Fn(&mut CodeAssembler) -> Assembled;

// Where each routine starts, so that probes can call it before it is assembled.
/// Makes sure that the thread has counters. It pops the red zone, which the caller skipped.
pub const CHECK: u64 = 0;
/// Counts an indirect transfer, and pops its site, its target and the red zone, which the caller pushed.
pub const RECORD: u64 = 0xc00;
pub const SIZE: u64 = 0x1000;

/// Zero-filled data: a page that `fork` wipes, and one that it doesn't. The counters follow.
pub const STATE_SIZE: u64 = 0x2000;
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

/// The layout of a counter file, which `docs/formats.md` describes.
pub mod file {
    pub const HEADER_SIZE: u64 = 24;
    /// The negated thread pointer of the last thread that took the set; 0 if none ever did.
    pub const OWNER: u64 = 24;
    /// A byte, which is 0 once a second thread has taken the set.
    pub(super) const IS_EXCLUSIVE: u64 = 32;
    /// How many sets the running program has handed out. Only the first set has this.
    pub(super) const TAKEN: u64 = 40;
    /// How often a set was handed out again. Only the first set has this.
    pub const SHARERS: u64 = 56;
    pub const LOST: u64 = 48;
    pub const TABLE: u64 = 64;
    /// How many slots a transfer may lie past the one that it hashes to.
    pub const SPILL: u64 = 256;
    pub const SLOT_SIZE: u64 = 16;

    /// How many sets an executable's file has: a power of two. All take room on the disk, so large ones are fewer.
    pub fn set_count(set_size: u64) -> u64 {
        const ROOM: u64 = 64 << 20;
        1 << (ROOM / set_size).clamp(8, 64).ilog2()
    }
}

/// Bytes in the program's read-only data.
#[derive(Clone, Copy)]
pub struct Text {
    pub address: u64,
    pub size: u64,
}

pub struct Runtime {
    pub sharing: Sharing,
    /// Unless the files are in a folder, `folder` is the start of their name.
    pub naming: named_file::Naming,
    pub address: u64,
    /// The counter file is mapped just after this.
    pub state: u64,
    /// Transfers are stored as offsets in this range.
    pub image: std::ops::Range<u64>,
    pub table_bits: u32,
    pub set_count: u64,
    pub set_size: u64,
    pub header: Text,
    pub plan: Text,
    pub warning: Text,
    // These end with a zero byte.
    pub folder: Text,
    pub plan_name: Text,
    /// It has four zeros where a file's number goes.
    pub counter_name: Text,
    pub number_offset: u64,
    pub environment_path: Text,
    pub features_path: Text,
    /// The variable's name and `=`, with no zero byte.
    pub variable: Text,
}

impl Runtime {
    pub fn file_size(&self) -> u64 {
        self.set_count * self.set_size
    }

    pub fn assemble(&self) -> Assembled<Vec<u8>> {
        let mut code = Vec::new();
        let routines: [(u64, Routine); 2] = [
            (CHECK, &|a| self.entry_check(a)),
            (RECORD, &|a| self.record(a)),
        ];
        for (offset, routine) in routines {
            assert!(code.len() as u64 <= offset, "a routine outgrew its room");
            code.resize(offset as usize, TRAP);
            let mut a = CodeAssembler::new(64)?;
            routine(&mut a)?;
            code.extend(a.assemble(self.address + offset)?);
        }
        code.resize(SIZE as usize, TRAP);
        Ok(code)
    }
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
    UserId = 102,
    EffectiveUserId = 107,
    OpenAt = 257,
    Allocate = 285,
}

fn system_call(a: &mut CodeAssembler, call: Call) -> Assembled {
    a.mov(eax, call as u32)?;
    a.syscall()
}
