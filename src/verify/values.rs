//! The abstract values on which the code that rbolt adds is run, to see what it keeps and where it stores.
//!
//! Whatever the program had in its registers, a probe must give it back. So each register starts with a token for
//! "what I held at the start", and instructions move tokens about: after a push, a change and a pop, the token is back.
//! Numbers and addresses are kept as ranges, which is enough to show that a store hits the counters.
//!
//! A routine has loops, so its paths can't be listed. Each instruction instead keeps one state that covers every way to
//! it: if one path brings 1 in a register and another 4, it has "from 1 to 4". An instruction is run again whenever its
//! state grows, until none does.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Checked;
use super::routines::fault;

/// A value that still changes at an instruction's this many visits counts as unknown, so that loops end.
const VISIT_LIMIT: u32 = 32;
/// The most that the kernel may write to a routine's stack.
const STACK_BUFFER_LIMIT: u64 = 144;

/// The error says what the instruction does wrong.
pub type Stepped<T = ()> = Result<T, &'static str>;

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Unknown,
    /// What a register, or the flags, held at the start.
    Entry(usize),
    /// The least and the greatest that it may be.
    Number(u64, u64),
    /// The same, for an address in the file.
    Address(u64, u64),
    /// Derived from a mapping that the code made, or a block that it allocated.
    Mapped,
    /// What `malloc` gave to the call at this address.
    Allocated(u64),
    /// The address of a word that the code has pushed, by its number.
    Stack(usize),
}

impl Value {
    pub fn plus(self, other: Self) -> Self {
        use Value::*;
        let sums = |a: u64, b: u64, c, d| a.checked_add(c).zip(b.checked_add(d));
        match (self, other) {
            (Number(a, b), Number(c, d)) => sums(a, b, c, d).map(|(a, b)| Number(a, b)),
            (Address(a, b), Number(c, d)) => sums(a, b, c, d).map(|(a, b)| Address(a, b)),
            (Number(..), Address(..)) => Some(other.plus(self)),
            (Mapped, _) | (Allocated(_), Number(..)) => Some(Mapped),
            _ => None,
        }
        .unwrap_or(Unknown)
    }

    pub fn times(self, factor: u64) -> Self {
        match self {
            Self::Number(least, most) if most.checked_mul(factor).is_some() => {
                Self::Number(least * factor, most * factor)
            }
            _ => Self::Unknown,
        }
    }

    pub fn exactly(number: u64) -> Self {
        Self::Number(number, number)
    }

    pub fn exact(self) -> Option<u64> {
        match self {
            Self::Number(least, most) if least == most => Some(least),
            _ => None,
        }
    }

    /// Whether `size` bytes here lie in `own` or in a mapping that the code made. Offsets in one are not followed.
    pub fn is_own(self, size: u64, own: &Range<u64>) -> bool {
        match self.plus(Self::Number(0, size)) {
            Self::Address(start, end) => own.start <= start && end <= own.end,
            other => other == Self::Mapped,
        }
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Number(a, b), Self::Number(c, d)) => Self::Number(a.min(c), b.max(d)),
            (Self::Address(a, b), Self::Address(c, d)) => Self::Address(a.min(c), b.max(d)),
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }
}

/// Makes `ours` hold for `theirs` too. With `widens`, whatever changes becomes unknown.
pub fn absorb(ours: &mut [Value], theirs: &[Value], widens: bool) -> Stepped {
    if ours.len() != theirs.len() {
        return Err("is reached with two stack pointers");
    }
    for (value, &other) in ours.iter_mut().zip(theirs) {
        let joined = value.join(other);
        *value = if widens && joined != *value {
            Value::Unknown
        } else {
            joined
        };
    }
    Ok(())
}

/// Whether `madvise` only asks for huge pages, which changes no byte: `MADV_HUGEPAGE` or `MADV_COLLAPSE`.
pub fn is_harmless_advice(advice: Value) -> bool {
    matches!(advice.exact(), Some(14 | 25))
}

/// Whether `openat` only reads, and leaves no file to the program's children: `O_CLOEXEC` alone.
pub fn is_for_reading(flags: Value) -> bool {
    flags.exact() == Some(0x8_0000)
}

/// A system call writes, maps or unmaps `size` bytes at `address`. They must be the code's own, or on its `stack`.
pub fn let_kernel_change(
    address: Value,
    size: Option<u64>,
    own: &Range<u64>,
    stack: &mut [Value],
) -> Stepped {
    match (address, size) {
        (Value::Mapped, _) => {}
        (Value::Stack(last), Some(size @ ..=STACK_BUFFER_LIMIT))
            if size.div_ceil(8) as usize <= last + 1 && last < stack.len() =>
        {
            stack[last + 1 - size.div_ceil(8) as usize..=last].fill(Value::Unknown)
        }
        (_, Some(size)) if address.is_own(size, own) => {}
        _ => return Err("may have the kernel change the program's memory"),
    }
    Ok(())
}

/// Gives what holds before each instruction of `code` that `start` leads to. `step` gives where control goes on.
pub fn run_paths<State: Clone + PartialEq>(
    code: &Range<u64>,
    (start, first): (u64, State),
    absorb: impl Fn(&mut State, &State, bool) -> Stepped,
    mut step: impl FnMut(&mut State, u64) -> Stepped<[Option<u64>; 2]>,
) -> Checked<BTreeMap<u64, State>> {
    let mut states: BTreeMap<u64, State> = BTreeMap::new();
    let mut visits = FxHashMap::<u64, u32>::default();
    // The lowest address goes first, so that most instructions are run once.
    let mut pending = BTreeMap::from([(start, vec![first])]);
    while let Some((address, arrivals)) = pending.pop_first() {
        let known = states.get(&address);
        let mut state = known.unwrap_or(&arrivals[0]).clone();
        let visits = visits.entry(address).or_default();
        *visits += 1;
        for other in &arrivals {
            absorb(&mut state, other, *visits > VISIT_LIMIT)
                .map_err(|what| fault(address, what))?;
        }
        if known == Some(&state) {
            continue;
        }
        states.insert(address, state.clone());
        let ways = step(&mut state, address).map_err(|what| fault(address, what))?;
        for next in ways.into_iter().flatten() {
            if !code.contains(&next) {
                return Err(fault(address, "leads out of its section"));
            }
            pending.entry(next).or_default().push(state.clone());
        }
    }
    Ok(states)
}
