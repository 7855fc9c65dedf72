//! What calls through the PLT and the GOT lead to.

use std::ops::Range;

use object::elf;

use super::parts::is_linkage_table;
use crate::arch::{self, HookKind};
use crate::elf::{Binary, Relocation, RelocationKind, Symbol};

/// A mistake here costs only speed, as the copy still has a way on after such a call.
const NEVER_RETURN: &[&str] = &[
    "_Exit",
    "_Unwind_Resume",
    "_ZSt9terminatev",
    "__assert_fail",
    "__chk_fail",
    "__cxa_bad_cast",
    "__cxa_bad_typeid",
    "__cxa_call_unexpected",
    "__cxa_rethrow",
    "__cxa_throw",
    "__cxa_throw_bad_array_new_length",
    "__longjmp_chk",
    "__stack_chk_fail",
    "_exit",
    "_longjmp",
    "abort",
    "err",
    "errx",
    "exit",
    "longjmp",
    "pthread_exit",
    "quick_exit",
    "siglongjmp",
];

pub struct Imports<'a> {
    /// Each PLT entry's address and its GOT slot's, ascending.
    stubs: Vec<(u64, u64)>,
    /// Each GOT slot that the loader binds to a symbol, ascending; and whether that function never returns.
    slots: Vec<(u64, Symbol<'a>, bool)>,
    /// The part of the GOT that is read-only once the program runs.
    sealed: Range<u64>,
}

impl<'a> Imports<'a> {
    pub fn find(binary: &Binary<'a>, dynamic: &[Relocation]) -> Self {
        let mut stubs = Vec::new();
        for section in binary
            .sections
            .iter()
            .filter(|section| section.is_code() && is_linkage_table(section))
        {
            stubs.extend(arch::of(binary).stubs(section.data, section.address));
        }
        stubs.sort_unstable();
        let symbols = binary.dynamic_symbols();
        let bound = dynamic
            .iter()
            .filter(|relocation| relocation.kind == RelocationKind::Slot);
        let slots = bound
            .filter_map(|relocation| {
                symbols
                    .get(relocation.symbol)
                    .map(|symbol| (relocation.place, symbol, never_returns(symbol.name())))
            })
            .collect();
        let sealed = match (binary.section(".got"), binary.segment(elf::PT_GNU_RELRO)) {
            (Some(got), Some(relro)) => {
                got.address.max(relro.address)..got.addresses().end.min(relro.addresses().end)
            }
            _ => 0..0,
        };
        Self {
            stubs,
            slots,
            sealed,
        }
    }

    /// The GOT slot that the PLT entry at `address` jumps through, and does nothing else.
    pub fn slot_of_stub(&self, address: u64) -> Option<u64> {
        if address < self.stubs.first()?.0 || address > self.stubs.last()?.0 {
            return None;
        }
        self.stubs
            .binary_search_by_key(&address, |&(stub, _)| stub)
            .ok()
            .map(|index| self.stubs[index].1)
    }

    fn slot(&self, address: u64) -> Option<&(u64, Symbol<'a>, bool)> {
        self.slots
            .binary_search_by_key(&address, |&(slot, ..)| slot)
            .ok()
            .map(|index| &self.slots[index])
    }

    pub fn symbol_of_slot(&self, address: u64) -> Option<Symbol<'a>> {
        self.slot(address).map(|&(_, symbol, _)| symbol)
    }

    /// Each GOT slot and PLT entry, with its symbol.
    pub fn ways_to_call(&self) -> impl Iterator<Item = (u64, Symbol<'a>)> {
        let stubs = self.stubs.iter();
        (stubs.filter_map(|&(stub, slot)| Some((stub, self.symbol_of_slot(slot)?))))
            .chain(self.slots.iter().map(|&(slot, symbol, _)| (slot, symbol)))
    }

    pub fn never_returns(&self, slot: u64) -> bool {
        self.slot(slot)
            .is_some_and(|&(.., never_returns)| never_returns)
    }

    /// [`Self::slot_of_stub`], if a call may skip that PLT entry: it may not if that can get a hook.
    pub fn slot_past_stub(&self, address: u64) -> Option<u64> {
        let may_get_hook = |symbol: Symbol| hook_kind(symbol.name()).is_some();
        (self.slot_of_stub(address))
            .filter(|&slot| !self.symbol_of_slot(slot).is_some_and(may_get_hook))
    }

    pub fn is_sealed(&self, slot: u64) -> bool {
        self.sealed.contains(&slot)
    }
}

/// What `--huge-heap` does at the PLT entry of the function with this name.
pub fn hook_kind(name: &[u8]) -> Option<HookKind> {
    match name.strip_suffix(b"64").unwrap_or(name) {
        b"mmap" => Some(HookKind::Map),
        b"dlopen" | b"pthread_create" => Some(HookKind::Room),
        b"setrlimit" => Some(HookKind::Limit(0)),
        b"prlimit" => Some(HookKind::Limit(1)),
        _ => (name == b"mlockall").then_some(HookKind::Lock),
    }
}

fn never_returns(name: &[u8]) -> bool {
    // libstdc++'s `std::__throw_length_error` and its kin.
    let is_thrower = name.starts_with(b"_ZSt")
        && name
            .get(6..)
            .is_some_and(|rest| rest.starts_with(b"__throw_"));
    is_thrower || NEVER_RETURN.iter().any(|known| known.as_bytes() == name)
}
