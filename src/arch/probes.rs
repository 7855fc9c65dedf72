//! The code that counts: probes in the functions, and the run time that they call.

use std::ops::Range;

use crate::elf::Binary;
use crate::ir::Snippet;
use crate::ir::counter_file::snapshots::Snapshots;
use crate::unwind::{RowId, RowWriter, Rows};

/// A probe keeps every live register, and the part of the stack that a function may use without claiming it.
pub trait Probes: Sync {
    /// Whether it has more than [`Sharing::Atomic`].
    fn has_sets(&self) -> bool;

    /// Whether the probes of a function with these rows can be unwound from.
    fn can_describe(&self, rows: &Rows) -> bool;

    /// Whether no probe may come before the instruction at `address`.
    fn is_barred(&self, _binary: &Binary, _address: u64) -> bool {
        false
    }

    /// The registers that a probe before `address` needn't keep, as bits by DWARF's numbers.
    fn free_registers(&self, _binary: &Binary, _address: u64) -> u32 {
        0
    }

    /// Adds one to the counter at the first blank address. A second blank is for [`RuntimeLayout::count`].
    fn increment(&self, sharing: Sharing, keeping: Keeping, free: u32) -> Vec<Snippet>;

    /// DWARF's number of the one that [`Keeping::InRegister`] borrows.
    fn borrowed_register(&self) -> u8;

    /// Calls the routine at the blank address, which is [`RuntimeLayout::check`].
    fn check(&self) -> Vec<Snippet>;

    /// Records where the indirect call or jump that starts `code` goes. `site` is its offset in the image.
    fn record(&self, code: &[u8], site: u32) -> Option<TargetProbe>;

    /// Whether a system call that follows `code` may make a thread or a process.
    fn may_clone(&self, code: &[u8]) -> bool;

    /// Whether the program may ask the kernel to set the register of [`Sharing::PerThread`].
    fn may_set_counter_base(&self, binary: &Binary, is_imported: &dyn Fn(&[u8]) -> bool) -> bool;

    fn layout(&self) -> RuntimeLayout;

    /// `None` if its data is out of reach.
    fn runtime(&self, runtime: &Runtime) -> Option<Vec<u8>>;

    /// Describes the frames of the run time's `code`, so that a signal can unwind the stack through it.
    fn frame_program(&self, code: &[u8], rows: Rows) -> Vec<u8>;

    /// A function for `address`, which calls `check` and goes on to `next`. `None` if one is out of reach.
    fn initializer(&self, binary: &Binary, address: u64, check: u64, next: u64) -> Option<Vec<u8>>;
}

/// How threads are kept from losing each other's counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// Each thread has a set of counters, whose distance from the first set is in a register that programs leave
    /// alone: the counter base. Only one module of a process can do so.
    PerThread,
    /// All threads add to the same counters, atomically.
    Atomic,
    /// As that, but in one of several sets, which a hash of the stack pointer picks. Each probe takes longer, and
    /// threads don't wait for each other's cache lines.
    Striped,
}

/// How a probe keeps the flags.
#[derive(Clone, Copy)]
pub enum Keeping {
    /// They are dead.
    Nothing,
    InRegister,
    /// This is slower, but leaves alone a register that the unwinder needs.
    OnStack,
}

/// In the order that they run.
pub struct TargetProbe {
    pub setup: Vec<Snippet>,
    /// It reads the target, and ends in any address that the call or jump ends in.
    pub load: Snippet,
    /// Its blank is for [`RuntimeLayout::record`].
    pub call: Vec<Snippet>,
}

/// It is fixed, so that probes can call the run time before that is assembled.
#[derive(Clone, Copy)]
pub struct RuntimeLayout {
    /// The offset of the routine that makes sure that the thread has counters.
    pub check: u64,
    /// And of the one that counts an indirect call or jump.
    pub record: u64,
    /// And of one that also keeps the clock for [`Snapshots`], if there is one.
    pub record_with_clock: Option<u64>,
    /// And of the one that adds to a counter, for [`Sharing::Striped`].
    pub count: u64,
    pub code_size: u64,
    /// The room for the initializer, after the code.
    pub initializer_size: u64,
    /// The frame program is padded to this, as the addresses in the code depend on where the unwind tables end.
    pub frame_program_size: usize,
    /// Of the zero-filled data before the counters.
    pub state_size: u64,
}

/// The longest name of a counter file, with its process id and ending.
pub const NAME_LIMIT: usize = 4096;

/// How an instrumented program names its counter files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// As many as run at once, in a folder.
    InFolder,
    /// One file, to which every run adds.
    Exact,
    /// `PREFIX.PID.fdata`.
    WithProcessId,
}

/// Bytes in the program's read-only data.
#[derive(Clone, Copy)]
pub struct Text {
    pub address: u64,
    pub size: u64,
}

/// What one program's run time is to do.
pub struct Runtime {
    pub sharing: Sharing,
    /// Unless the files are in a folder, `folder` is the start of their name.
    pub naming: Naming,
    pub address: u64,
    /// The counter file is mapped just after this.
    pub state: u64,
    /// Transfers are stored as offsets in this range.
    pub image: Range<u64>,
    pub table_bits: u32,
    pub set_count: u64,
    pub set_size: u64,
    pub snapshots: Option<Snapshots>,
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
        (self.snapshots).map_or(self.set_count * self.set_size, Snapshots::end)
    }
}

impl RuntimeLayout {
    /// The call-frame program by which each of `starts` holds from its offset on, padded to its room.
    pub(super) fn frame_program(&self, rows: &Rows, starts: &[(u32, RowId)]) -> Vec<u8> {
        let mut writer = RowWriter::new(rows);
        (starts.iter()).for_each(|&(offset, row)| writer.set(offset, row));
        let mut program = writer.finish();
        assert!(
            program.len() <= self.frame_program_size,
            "the frames outgrew their room"
        );
        program.resize(self.frame_program_size, 0);
        program
    }
}
