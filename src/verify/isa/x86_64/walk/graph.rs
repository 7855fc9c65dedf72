//! What the paths through a copy prove of the registers at a table's load.
//!
//! Both proofs go backward from the load. For the base, every path must come to an instruction that sets the register
//! to the table's address, or to a guard that compares it. For the index, the only path must come to a mask, a guard,
//! or a comparison whose branch it passed on the right side:
//!
//! ```text
//! cmp    $5, %edi                and that is below 6, since
//! ja     default                 this branch was not taken
//! mov    %edi, %eax              it is the low half of rdi
//! movslq (%rdx,%rax,4), %rax     the index is rax
//! ```

use iced_x86::{
    Code, ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind,
    Register,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::verify::image::Image;
use crate::verify::isa::x86_64::decode::{Memory, Reader, is_write};
use crate::verify::walk::{Paths, Source};

/// How far before a load its index may be checked.
const CHECK_REACH: usize = 128;

/// What holds once a guard has let control pass.
#[derive(Clone, Copy)]
pub enum Guard {
    Equal(Register, u64),
    Below(Register, u64),
    /// The node only joins paths.
    Nothing,
}

/// Something to prove of a register before a node: that it equals `value`, or is below it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Claim {
    pub node: u64,
    pub register: Register,
    pub value: u64,
}

#[derive(Default)]
pub struct Graph {
    pub paths: Paths,
    pub guards: FxHashMap<u64, Guard>,
    /// The equalities that are known, or now being proved.
    constants: FxHashSet<Claim>,
}

fn runs_other_code(instruction: &Instruction) -> bool {
    use FlowControl::{Call, IndirectCall, Interrupt};
    matches!(instruction.flow_control(), Call | IndirectCall | Interrupt)
}

fn changes(
    instruction: &Instruction,
    register: Register,
    facts: &mut InstructionInfoFactory,
) -> bool {
    let mut used = facts.info(instruction).used_registers().iter();
    used.any(|it| {
        is_write(it.access()) && it.register().full_register() == register.full_register()
    })
}

/// The register that `instruction` copies, whole, to its first operand.
fn copied_register(instruction: &Instruction) -> Option<Register> {
    let is_move = matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64);
    Some(instruction.op1_register()).filter(|from| is_move && from.is_gpr64())
}

/// The address that `instruction` gives to its first operand.
fn loaded_address(instruction: &Instruction, old: &Image) -> Option<u64> {
    match instruction.code() {
        Code::Lea_r64_m if instruction.memory_base() == Register::RIP => {
            Some(instruction.memory_displacement64())
        }
        Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64 if old.is_fixed() => {
            Some(instruction.immediate(1))
        }
        _ => None,
    }
}

impl Graph {
    /// Whether the register equals the value on every path. After a failure the graph proves nothing more.
    pub fn is_equal(
        &mut self,
        old: &mut Reader,
        facts: &mut InstructionInfoFactory,
        claim: Claim,
    ) -> bool {
        let mut open = vec![claim];
        while let Some(
            claim @ Claim {
                register, value, ..
            },
        ) = open.pop()
        {
            if !self.constants.insert(claim) {
                continue;
            }
            for source @ Source { node, .. } in self.paths.sources(claim.node) {
                let earlier = match self.guards.get(&node) {
                    _ if source == Source::OUTSIDE => return false,
                    Some(&Guard::Equal(compared, with)) if compared == register => {
                        match with == value {
                            true => continue,
                            false => return false,
                        }
                    }
                    Some(_) => register,
                    None => match old.decode(node) {
                        it if runs_other_code(&it) => return false,
                        it if !changes(&it, register, facts) => register,
                        it if loaded_address(&it, old.image) == Some(value) => continue,
                        it => match copied_register(&it) {
                            Some(from) => from,
                            None => return false,
                        },
                    },
                };
                open.push(Claim {
                    node,
                    register: earlier,
                    value,
                });
            }
        }
        true
    }

    /// Whether the register is below the value, by what the only path to the node does.
    pub fn is_below(
        &self,
        old: &mut Reader,
        facts: &mut InstructionInfoFactory,
        claim: Claim,
    ) -> bool {
        let mut node = claim.node;
        let mut trace = Trace {
            place: Place::Register(claim.register),
            width: 8,
            edge: None,
            checked: 0,
            count: claim.value,
        };
        for _ in 0..CHECK_REACH {
            let Some(source) = self.paths.only_source(node) else {
                return false;
            };
            node = source.node;
            match self.guards.get(&node) {
                _ if source == Source::OUTSIDE => return false,
                Some(&Guard::Below(compared, limit))
                    if trace.place == Place::Register(compared) =>
                {
                    return limit <= trace.count;
                }
                Some(_) => trace.edge = None,
                None => match trace.step_back(&old.decode(node), source.is_taken, facts) {
                    Some(verdict) => return verdict,
                    None if trace.is_bounded() => return true,
                    None => {}
                },
            }
        }
        false
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Register(Register),
    Memory(Memory),
}

/// The index is the low `width` bytes of `place`.
struct Trace {
    place: Place,
    width: usize,
    /// A branch was passed that means "below" (0) or "below or equal" (1), and its comparison has not been yet.
    edge: Option<u64>,
    /// How many low bytes a comparison has shown to be below `count`.
    checked: usize,
    count: u64,
}

/// Where it is, and its size.
fn operand(instruction: &Instruction, number: u32) -> Option<(Place, usize)> {
    let register = instruction.op_register(number);
    let is_high_byte = (Register::AH..=Register::BH).contains(&register);
    match instruction.op_kind(number) {
        OpKind::Register if register.is_gpr() && !is_high_byte => {
            Some((Place::Register(register.full_register()), register.size()))
        }
        OpKind::Memory => {
            let place = Place::Memory(Memory::written(instruction));
            Some((place, instruction.memory_size().size()))
        }
        _ => None,
    }
}

impl Trace {
    /// Above 32 bits, an index would take the old load gigabytes past its table.
    fn is_bounded(&self) -> bool {
        self.checked >= self.width.min(4) || (self.width == 1 && self.count >= 256)
    }

    /// Gives the verdict, if the trace ends at `instruction`.
    fn step_back(
        &mut self,
        instruction: &Instruction,
        is_taken: bool,
        facts: &mut InstructionInfoFactory,
    ) -> Option<bool> {
        let subject = operand(instruction, 0).filter(|&(place, _)| place == self.place);
        let constant = |size: usize| {
            let bits = instruction.try_immediate(1).ok()?;
            Some(bits & u64::MAX >> (64 - 8 * size.clamp(1, 8)))
        };
        if instruction.is_jcc_short_or_near() {
            self.edge = match (instruction.condition_code(), is_taken) {
                (ConditionCode::ae, false) | (ConditionCode::b, true) => Some(0),
                (ConditionCode::a, false) | (ConditionCode::be, true) => Some(1),
                _ => None,
            };
        } else if instruction.rflags_modified() != 0
            && let Some(slack) = self.edge.take()
            && let (Mnemonic::Cmp, Some((_, size))) = (instruction.mnemonic(), subject)
            && constant(size).is_some_and(|limit| limit.saturating_add(slack) <= self.count)
        {
            self.checked = self.checked.max(size);
        }
        let is_changed = match self.place {
            Place::Register(register) => changes(instruction, register, facts),
            Place::Memory(Memory { base, index, .. }) => {
                let stores = facts.info(instruction).used_memory();
                stores.iter().any(|used| is_write(used.access()))
                    || changes(instruction, base, facts)
                    || changes(instruction, index, facts)
            }
        };
        if !is_changed {
            return runs_other_code(instruction).then_some(false);
        }
        let Some((Place::Register(_), size @ 4..)) = subject else {
            return Some(false);
        };
        match (instruction.mnemonic(), operand(instruction, 1)) {
            (Mnemonic::And, _) => Some(constant(size).is_some_and(|mask| mask < self.count)),
            (Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsxd, Some((place, size))) => {
                (self.place, self.width) = (place, self.width.min(size));
                None
            }
            _ => Some(false),
        }
    }
}
