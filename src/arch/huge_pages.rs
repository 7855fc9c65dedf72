//! The code that `--hugify` and `--huge-heap` add. `docs/huge-pages.md` says what it does, and why that is safe.
//!
//! The numbers here are Linux's on every instruction set that rbolt knows.

use std::ops::Range;

use crate::elf::Binary;

/// The room for the start-up code of `--hugify`, for that of `--huge-heap`, and for each hook. No routine lies across
/// pages, where some processors have errata.
pub const CODE_MOVER_SIZE: u64 = 0x400;
pub const HEAP_START_UP_SIZE: u64 = 0x600;
pub const HOOK_SIZE: u64 = 0x200;

pub(super) const READ_WRITE: u32 = 3;
pub(super) const READ_EXECUTE: u32 = 5;
/// Private and anonymous.
pub(super) const MAP_MEMORY: u32 = 0x22;
pub(super) const MAP_NORESERVE: u32 = 0x4000;
pub(super) const MAP_FIXED_NOREPLACE: u32 = 0x10_0000;
pub(super) const MADV_DONTNEED: u32 = 4;
/// `MADV_HUGEPAGE`.
pub(super) const MADV_HUGE: u32 = 14;
pub(super) const MADV_COLLAPSE: u32 = 25;
/// `MREMAP_MAYMOVE | MREMAP_FIXED`.
pub(super) const MOVE_TO: u32 = 3;
pub(super) const AT_FDCWD: i32 = -100;
pub(super) const O_CLOEXEC: u32 = 0x8_0000;
pub(super) const RUSAGE_THREAD: u32 = 1;
/// The words of a `struct rusage`, and the offset of its count of page faults that needed no disk.
pub(super) const USAGE_WORDS: usize = 18;
pub(super) const MINOR_FAULTS: u32 = 64;
/// `RLIMIT_DATA` and `RLIMIT_AS`, against which unused addresses count too.
pub(super) const MEMORY_LIMITS: [u32; 2] = [2, 9];

/// The kernel's settings that rule a reserve out: each file, and its first eight bytes then. With strict overcommit a
/// reserve would be charged in full. A mode that is neither `always` nor `madvise` is `never`.
pub(super) const HINDRANCES: [(&[u8], [u8; 8]); 2] = [
    (b"/proc/sys/vm/overcommit_memory\0", *b"2\n\0\0\0\0\0\0"),
    (
        b"/sys/kernel/mm/transparent_hugepage/enabled\0",
        *b"always m",
    ),
];

/// Once glibc has freed a mapped block of under 32 MiB, it takes smaller ones from the heap, and keeps up to twice that
/// much free at the heap's end.
pub(super) const FIRST_BLOCK: u32 = (32 << 20) - (128 << 10);
pub(super) const BLOCK: u32 = 31 << 20;
/// More than the heap grows by. Were there no room, `malloc` would set `errno`.
pub(super) const HEAP_ROOM: u32 = 256 << 20;
/// A block in use after the others, which keeps any amount free. It is too large for glibc to cache.
pub(super) const PIN: u32 = 64 << 10;
/// How much of the heap stays on small pages. A huge page costs about as much as these do.
pub(super) const SMALL_HEAP: u32 = 512 << 10;
/// A hook gives the reserves back if the program couldn't map this much more.
pub(super) const AMPLE_ROOM: u32 = 1 << 30;
pub(super) const POOL: u32 = 256 << 20;
/// The sizes of the mappings that come from the pool. Smaller ones are often brief, and larger ones sparse.
pub(super) const LEAST_PIECE: u32 = 256 << 10;
pub(super) const GREATEST_PIECE: u32 = 32 << 20;

/// The words of the hooks' state: where the pool ends, the pin, and how many of the pool's last bytes are left.
pub(super) const POOL_END: u64 = 0;
pub(super) const PINNED: u64 = 8;
pub(super) const POOL_LEFT: u64 = 16;
pub const HEAP_STATE_SIZE: u64 = 24;

/// The new code's segment, which has a huge page of free addresses on each side.
pub struct HotCode {
    /// It starts with the code that moves it, at a multiple of a huge page.
    pub pages: Range<u64>,
    /// The same kind of multiple, within the segment.
    pub hot_end: u64,
    /// Whether to use a private copy if the file's own pages can't be huge.
    pub may_copy: bool,
}

/// What `--huge-heap` can do in one program.
pub struct Heap {
    pub allocator: Option<Allocator>,
    pub hooks: Vec<Hook>,
}

/// The ways to call a function of another file.
#[derive(Clone, Copy)]
pub struct Import {
    pub slot: u64,
    /// Its PLT entry. Without one, the loader fills the slot before the program starts.
    pub stub: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Allocator {
    pub malloc: Import,
    pub free: Import,
    /// Whether the reserve may be so large that it must be given back before the program limits its memory.
    pub is_pinned: bool,
}

/// Code that a PLT entry runs before it goes on as it did.
#[derive(Clone, Copy)]
pub struct Hook {
    /// The entry's first instruction after any branch mark. A jump to the hook replaces it.
    pub place: u64,
    pub slot: u64,
    pub kind: HookKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum HookKind {
    /// Gives the reserves back if addresses are scarce, as a library or another process may have set a limit.
    Room,
    /// Does that, and then answers an `mmap` of plain memory with a piece of the pool.
    Map,
    /// Gives the reserves back if the argument with this number names a limit on memory.
    Limit(u8),
    /// Gives them back, as `mlockall` would fill them.
    Lock,
}

impl Allocator {
    pub(super) fn block_count(self) -> u32 {
        if self.is_pinned { 8 } else { 2 }
    }

    /// Where a block's header was written, the kernel has a table of small pages, and gives no huge one. So start-up
    /// code takes all the blocks again as one of this size, and has its pages dropped.
    pub(super) fn joined_size(self) -> u32 {
        self.block_count() * BLOCK
    }
}

impl Heap {
    pub(super) fn has_pool(&self) -> bool {
        self.hooks.iter().any(|hook| hook.kind == HookKind::Map)
    }
}

/// Start-up code keeps every general register, and goes on at `next` or the entry point. Each method gives `None` if an address is out of
/// reach. `state` is that of [`HEAP_STATE_SIZE`] zeros.
pub trait HugePages: Sync {
    fn huge_page_size(&self) -> u64;

    /// Start-up code that puts the hot code on huge pages, or quietly leaves it where it is.
    fn code_mover(&self, binary: &Binary, code: &HotCode, next: u64) -> Option<Vec<u8>>;

    /// Start-up code that makes the reserves, and asks for huge pages in them.
    fn heap_start_up(
        &self,
        binary: &Binary,
        heap: &Heap,
        state: u64,
        address: u64,
    ) -> Option<Vec<u8>>;

    /// Where a call enters the PLT entry that [`Decode::stubs`](super::Decode::stubs) found at `stub`.
    fn stub_entry(&self, _binary: &Binary, stub: u64) -> u64 {
        stub
    }

    /// How many bytes of the PLT entry in `stub` come before its [`Hook::place`].
    fn hook_offset(&self, stub: &[u8]) -> Option<u64>;

    fn hook(&self, heap: &Heap, hook: Hook, state: u64, address: u64) -> Option<Vec<u8>>;
}
