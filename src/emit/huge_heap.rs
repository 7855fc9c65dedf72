//! `--huge-heap`: the program starts at code that reserves memory on huge pages, and a few PLT entries get hooks.

use super::link::{Linked, out_of_reach};
use crate::arch::{
    Allocator, HEAP_START_UP_SIZE, HEAP_STATE_SIZE, HOOK_SIZE, Heap, Hook, HookKind, HugePages,
    Import,
};
use crate::base::error::Result;
use crate::elf::{Binary, COUNTER_SECTION, HUGE_HEAP_SECTION};
use crate::lift::{Program, hook_kind};
use crate::write::{NewSection, Patch, address_after_additions, first_free_address};

/// One for each name that has a hook. A file that has more entries for them is odd.
const HOOK_LIMIT: usize = 9;

/// The error completes "`--huge-heap` is ignored, as".
pub fn plan(program: &Program, pages: &dyn HugePages) -> Result<Heap, &'static str> {
    let (binary, imports) = (program.binary, &program.imports);
    if !binary.is_executable() {
        return Err("it works only for executables");
    } else if binary.interpreter().is_none() {
        return Err("a static program's allocator isn't ready when the program starts");
    }
    let ways = Vec::from_iter(imports.ways_to_call().filter(|(_, it)| !it.is_defined));
    let is_slot = |way: u64| imports.slot_of_stub(way).is_none();
    let import = |name: &[u8]| {
        let mut named = ways.iter().filter(|it| it.1.name() == name);
        named.find_map(|&(way, _)| match imports.slot_of_stub(way) {
            Some(slot) => Some(Import {
                slot,
                stub: Some(pages.stub_entry(binary, way)),
            }),
            None => (binary.section_at(way)?.is(".got")).then_some(Import {
                slot: way,
                stub: None,
            }),
        })
    };
    let beyond_hooks = first_free_address(binary) + 3 * pages.huge_page_size();
    let hook_of = |way: u64, name: &[u8]| {
        program.arch.jump().placed(way, beyond_hooks)?;
        Some(Hook {
            kind: hook_kind(name)?,
            slot: imports.slot_of_stub(way)?,
            place: way + pages.hook_offset(binary.cursor(way)?.rest())?,
        })
    };
    let mut hooks = Vec::from_iter(ways.iter().filter_map(|(way, it)| hook_of(*way, it.name())));
    hooks.truncate(HOOK_LIMIT);
    // A call that goes straight through the GOT passes no hook.
    let can_give_back = ways.iter().all(|&(way, symbol)| {
        hook_kind(symbol.name()).is_none_or(|kind| matches!(kind, HookKind::Map | HookKind::Room))
            || !is_slot(way)
            || hooks.iter().any(|hook| hook.slot == way)
    });
    let is_glibc = binary.needed_libraries().any(|it| it == b"libc.so.6");
    let allocator = import(b"malloc").zip(import(b"free"));
    let allocator = allocator
        .filter(|_| is_glibc)
        .map(|(malloc, free)| Allocator {
            malloc,
            free,
            is_pinned: can_give_back,
        });
    let has_map = hooks.iter().any(|hook| hook.kind == HookKind::Map);
    let has_pool =
        has_map && can_give_back && import(b"mincore").is_none() && !mentions_userfaultfd(binary);
    hooks.retain(|_| can_give_back);
    for hook in hooks
        .iter_mut()
        .filter(|it| it.kind == HookKind::Map && !has_pool)
    {
        hook.kind = HookKind::Room;
    }
    match allocator.is_some() || has_pool {
        true => Ok(Heap { allocator, hooks }),
        false => Err(
            "the program's own code calls neither glibc's malloc and free, nor mmap in a way that rbolt can serve",
        ),
    }
}

/// A piece of the pool may be in memory before its first use, which `userfaultfd` and `mincore` would show.
fn mentions_userfaultfd(binary: &Binary) -> bool {
    const NAME: &[u8] = b"userfaultfd";
    let texts = binary.section(".rodata").map_or(&[][..], |it| it.data);
    texts.windows(NAME.len()).any(|it| it == NAME)
}

pub fn size(heap: &Heap) -> u64 {
    HEAP_START_UP_SIZE + HOOK_SIZE * heap.hooks.len() as u64
}

/// Puts the code at `start`, before the sections that `linked` has.
pub fn add(
    program: &Program,
    pages: &dyn HugePages,
    heap: &Heap,
    start: u64,
    linked: &mut Linked,
) -> Result<()> {
    let binary = program.binary;
    let state = address_after_additions(binary, linked.end());
    let (code, patches) =
        assemble(program, pages, heap, start, state).ok_or_else(|| out_of_reach(binary))?;
    for patch in patches {
        let position = (linked.patches).partition_point(|it| it.address < patch.address);
        linked.patches.insert(position, patch);
    }
    let code = NewSection::code(HUGE_HEAP_SECTION, start, code);
    linked.sections.insert(0, code);
    if !heap.hooks.is_empty() {
        let state = NewSection::zeroed(COUNTER_SECTION, state, binary.page_size, HEAP_STATE_SIZE);
        linked.sections.push(state);
    }
    linked.entry = Some(start);
    Ok(())
}

fn assemble(
    program: &Program,
    pages: &dyn HugePages,
    heap: &Heap,
    start: u64,
    state: u64,
) -> Option<(Vec<u8>, Vec<Patch>)> {
    let (mut code, mut patches) = (Vec::new(), Vec::new());
    let mut put = |mut routine: Vec<u8>, room: u64| {
        assert!(routine.len() as u64 <= room, "a routine outgrew its room");
        routine.resize(room as usize, program.arch.trap_byte());
        code.extend(routine);
    };
    let start_up = pages.heap_start_up(program.binary, heap, state, start)?;
    put(start_up, HEAP_START_UP_SIZE);
    let addresses = (start + HEAP_START_UP_SIZE..).step_by(HOOK_SIZE as usize);
    for (&hook, address) in heap.hooks.iter().zip(addresses) {
        put(pages.hook(heap, hook, state, address)?, HOOK_SIZE);
        let (jump, mut bytes) = (program.arch.jump().placed(hook.place, address)?, [0; 8]);
        bytes[..jump.len()].copy_from_slice(&jump);
        patches.push(Patch {
            address: hook.place,
            size: jump.len() as u8,
            bytes,
        });
    }
    Some((code, patches))
}
