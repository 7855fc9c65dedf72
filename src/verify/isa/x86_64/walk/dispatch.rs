//! What the old code does between the load of a table's entry and the jump.
//!
//! The copy loads another entry. That is harmless if the entry feeds nothing but the jump's target, and if each
//! register that still holds a part of it is then put right or never read. So the entry is followed forward
//! through the forms that compilers use:
//!
//! ```text
//! movslq (%rdx,%rax,4), %rax     rax holds a distance
//! add    %rdx, %rax              rax holds the target, if rdx holds the table's base
//! jmp    *%rax                   rax differs at the case
//! ```

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

use crate::verify::isa::x86_64::abi::{REGISTER_COUNT, STATUS_FLAGS};
use crate::verify::isa::x86_64::decode::{Reader, is_write};

/// How far after the load its jump may be.
const REACH: usize = 64;

/// What a register holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Held {
    Known(u64),
    Unknown,
    /// The entry's 32 bits.
    Bits,
    /// The entry, sign-extended.
    Distance,
    Target,
}

/// A register in which the copy has something else than the old code.
#[derive(Clone, Copy, PartialEq)]
pub struct Differing {
    pub register: Register,
    /// In the old code.
    pub held: Held,
}

pub struct Dispatch {
    pub jump: u64,
    /// Those that must hold the entries' base before the load.
    pub addends: Vec<Register>,
    /// At the jump.
    pub differing: Vec<Differing>,
    /// Whether it does nothing but set those, and the flags.
    pub is_bare: bool,
}

/// `base` is what the table's entries are added to, if they have 32 bits.
pub fn follow(
    old: &mut Reader,
    facts: &mut InstructionInfoFactory,
    load: &Instruction,
    base: u64,
) -> Option<Dispatch> {
    let mut addends = Vec::new();
    // `None` for a register that is as it was before the load.
    let mut held = [None; REGISTER_COUNT];
    let slot = |register: Register| register.is_gpr().then(|| register.full_register().number());
    let loaded = match load.code() {
        Code::Jmp_rm64 => None,
        Code::Mov_r64_rm64 => Some(Held::Target),
        Code::Movsxd_r64_rm32 => Some(Held::Distance),
        Code::Mov_r32_rm32 => Some(Held::Bits),
        _ => return None,
    };
    held[slot(load.op0_register()).unwrap_or(0)] = loaded;
    let (mut at, mut is_bare) = (*load, true);
    for _ in (0..REACH).take_while(|_| loaded.is_some()) {
        at = old.decode(at.next_ip());
        let of = |register| held[slot(register)?];
        let differs = |register| {
            matches!(
                of(register),
                Some(Held::Bits | Held::Distance | Held::Target)
            )
        };
        let (first, second) = (at.op0_register(), at.op1_register());
        if at.code() == Code::Jmp_rm64 && of(first) == Some(Held::Target) {
            break;
        }
        if at.flow_control() != FlowControl::Next || at.rflags_read() & STATUS_FLAGS != 0 {
            return None;
        }
        let (left, right) = match at.code() {
            Code::Add_r64_rm64 | Code::Add_rm64_r64 => (first, second),
            Code::Lea_r64_m if (at.memory_index_scale(), at.memory_displacement64()) == (1, 0) => {
                (at.memory_base(), at.memory_index())
            }
            _ => (Register::None, Register::None),
        };
        let addend = match (of(left), of(right)) {
            (Some(Held::Distance), _) => right,
            (_, Some(Held::Distance)) => left,
            _ => Register::None,
        };
        let (to, value) = match at.code() {
            _ if addend.is_gpr64() && of(addend).is_none_or(|it| it == Held::Known(base)) => {
                addends.extend(of(addend).is_none().then_some(addend));
                (first, Held::Target)
            }
            Code::Cdqe if of(Register::EAX) == Some(Held::Bits) => (Register::RAX, Held::Distance),
            Code::Movsxd_r64_rm32 if of(second) == Some(Held::Bits) => (first, Held::Distance),
            Code::Mov_r64_rm64 | Code::Mov_rm64_r64 if first.is_gpr() && differs(second) => {
                (first, of(second)?)
            }
            Code::Lea_r64_m if at.memory_base() == Register::RIP => {
                (first, Held::Known(at.memory_displacement64()))
            }
            _ => {
                let mut after = held;
                for used in facts.info(&at).used_registers() {
                    let replaces = used.access() == OpAccess::Write && used.register().size() >= 4;
                    if differs(used.register()) && !replaces {
                        return None;
                    }
                    if let Some(number) = slot(used.register()).filter(|_| is_write(used.access()))
                    {
                        after[number] = Some(Held::Unknown);
                    }
                }
                held = after;
                is_bare &= at.mnemonic() == Mnemonic::Nop;
                continue;
            }
        };
        held[slot(to)?] = Some(value);
        is_bare &= !matches!(value, Held::Known(_));
    }
    let differing = (0u32..).zip(held).filter_map(|(number, held)| {
        let held = held.filter(|held| !matches!(held, Held::Known(_) | Held::Unknown));
        Some(Differing {
            register: Register::RAX + number,
            held: held?,
        })
    });
    (at.code() == Code::Jmp_rm64).then(|| Dispatch {
        jump: at.ip(),
        addends,
        is_bare,
        differing: differing.collect(),
    })
}
