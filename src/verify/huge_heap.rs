//! What the code of `--huge-heap` may do beyond other start-up code: call `malloc` and `free`, keep a few words of
//! state, and run from a PLT entry.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Checked;
use super::image::Image;
use super::relocations::RelocationKind;
use super::routines::{addresses, counters};
use super::values::{Stepped, Value};
use crate::elf::HUGE_HEAP_SECTION;

/// What the state's first words hold, unless they are zero.
const TYPED_WORDS: [Value; 2] = [Value::Mapped, Value::Allocated(0)];
/// Each changes the address space or its limits, and the C library's may change flags and vector registers.
const HOOKED: [&[u8]; 9] = [
    b"dlopen",
    b"pthread_create",
    b"mmap",
    b"mmap64",
    b"setrlimit",
    b"setrlimit64",
    b"prlimit",
    b"prlimit64",
    b"mlockall",
];

/// The code's own memory, and the input's imports. The code of `--hugify` has neither.
#[derive(Default)]
pub struct Means<'a> {
    pub state: Range<u64>,
    /// The slots that are bound before the program starts.
    pub got: Range<u64>,
    /// By GOT slot.
    imports: FxHashMap<u64, &'a [u8]>,
}

/// Code that the output's PLT entry jumps to.
pub struct Hook {
    /// Of the old instruction that the jump replaces.
    pub place: u64,
    pub start: u64,
}

impl<'a> Means<'a> {
    pub fn of(old: &Image<'a>, new: &Image) -> Self {
        let old_end = old.loads.iter().map(|it| it.p_vaddr + it.p_memsz).max();
        let state = counters(new).filter(|state| old_end <= Some(state.start));
        let relocations = old.loader_relocations().into_iter();
        // A slot that only the PLT jumps through is of no kind that the other proofs know.
        let slots = relocations.filter(|it| {
            matches!(it.kind, RelocationKind::Slot | RelocationKind::Other) && it.addend == 0
        });
        let imports = slots.filter_map(|it| Some((it.place, import_name(old, it.symbol)?)));
        Self {
            state: state.unwrap_or_default(),
            got: addresses(old, ".got").unwrap_or_default(),
            imports: imports.collect(),
        }
    }

    pub fn is_for_heap(&self) -> bool {
        !self.imports.is_empty()
    }

    /// Whether a hook on the way through `slot` may return in the function's stead.
    pub fn may_answer(&self, slot: u64) -> Stepped<bool> {
        let name = self.imports.get(&slot).filter(|it| HOOKED.contains(it));
        Ok(name
            .ok_or("hooks a function that it may not")?
            .starts_with(b"mmap"))
    }

    /// Gives the result of the call at `site` through `slot`. Of all that the code has `held`, it forgets what may now
    /// be freed.
    pub fn call<'v>(
        &self,
        site: u64,
        slot: Value,
        argument: Value,
        held: impl Iterator<Item = &'v mut Value>,
    ) -> Stepped<Value> {
        let name = match slot {
            Value::Address(slot, same) if slot == same => self.imports.get(&slot).copied(),
            _ => None,
        };
        match (name, argument) {
            (Some(b"malloc"), _) => Ok(Value::Allocated(site)),
            (Some(b"free"), Value::Allocated(_)) => {
                let freed = held.filter(|it| [argument, Value::Mapped].contains(it));
                freed.for_each(|it| *it = Value::Unknown);
                Ok(Value::Unknown)
            }
            (Some(b"free"), _) => Err("may free the program's memory"),
            _ => Err("calls a function other than malloc and free"),
        }
    }

    /// What a load of a whole word gives.
    pub fn load(&self, address: Value) -> Value {
        let mut words = self.typed_words();
        let found = words.find(|&(word, _)| address == Value::Address(word, word));
        found.map_or(Value::Unknown, |(_, value)| value)
    }

    /// Checks that a store of a word or less leaves each typed word zero, or of its type.
    pub fn store(&self, address: Value, value: Value) -> Stepped {
        let Value::Address(least, most) = address else {
            return Ok(());
        };
        let value = match value {
            Value::Allocated(_) => Value::Allocated(0),
            _ => value,
        };
        let mut reached =
            (self.typed_words()).filter(|&(word, _)| least < word + 8 && word < most + 8);
        let fits = |(word, kind)| {
            (least, most) == (word, word) && [kind, Value::exactly(0)].contains(&value)
        };
        (reached.all(fits).then_some(())).ok_or("may take the program's memory for its own")
    }

    fn typed_words(&self) -> impl Iterator<Item = (u64, Value)> {
        self.state.clone().step_by(8).zip(TYPED_WORDS)
    }
}

fn import_name<'a>(old: &Image<'a>, index: usize) -> Option<&'a [u8]> {
    let table = old.section(".dynsym")?;
    let symbol = old.content(table).as_chunks::<24>().0.get(index)?;
    let names = old.content(old.sections.get(table.sh_link as usize)?);
    let name = names.get(u32::from_le_bytes(*symbol.first_chunk()?) as usize..)?;
    let name = std::ffi::CStr::from_bytes_until_nul(name).ok()?;
    (symbol[6..8] == [0, 0]).then_some(name.to_bytes())
}

/// Checks each hook, and takes the jump to it out of the bytes that must be `kept`.
pub fn check_hooks(old: &Image, new: &Image, kept: &mut Vec<Range<u64>>) -> Checked {
    let Some(code) = addresses(new, HUGE_HEAP_SECTION) else {
        return Ok(());
    };
    let (means, mut jumps) = (Means::of(old, new), Vec::new());
    let tables = (old.sections.iter()).filter(|it| old.name_of(it).starts_with(b".plt"));
    for instruction in tables.flat_map(|it| old.outlines(it.sh_addr..it.sh_addr + it.sh_size)) {
        let (place, end) = (instruction.address, instruction.address + old.abi.jump_size);
        let start = new.jump_target(place).filter(|it| code.contains(it));
        if let Some(start) = start.filter(|_| end <= instruction.end) {
            (new.isa).check_hook(old, new, code.clone(), &Hook { place, start }, &means)?;
            jumps.push(place..end);
        }
    }
    let rest = kept
        .drain(..)
        .flat_map(|it| super::loaded::without(it, jumps.clone()));
    *kept = rest.collect();
    Ok(())
}
