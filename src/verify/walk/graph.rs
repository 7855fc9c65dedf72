//! The paths through a copy, as the walk found them; and what they prove of registers.
//!
//! A copy gives out none of its addresses but return addresses, so the walk sees every way into it. A node is the old
//! address of an instruction, or the new address of a guard or a clone.

use iced_x86::{
    Code, ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::verify::image::Image;

/// How far before a load its index may be checked.
const CHECK_REACH: usize = 128;

/// Where control came from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub node: u64,
    /// Whether by the taken side of an old branch.
    pub is_taken: bool,
}

/// What holds once a guard has let control pass.
#[derive(Clone, Copy)]
pub enum Guard {
    Equal(Register, u64),
    Below(Register, u64),
    /// The node only joins paths.
    Nothing,
}

#[derive(Default)]
pub struct Graph {
    edges: Vec<(u64, Source)>,
    pub guards: FxHashMap<u64, Guard>,
    /// Nodes before which a register is known, or now being proved, to hold a value.
    constants: FxHashSet<(u64, Register, u64)>,
}

impl Source {
    /// A caller, the unwinder or the old body.
    pub const OUTSIDE: Self = Self::after(0);

    pub const fn after(node: u64) -> Self {
        Self {
            node,
            is_taken: false,
        }
    }
}

pub fn is_write(access: OpAccess) -> bool {
    !matches!(
        access,
        OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
    )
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

impl Graph {
    pub fn add(&mut self, node: u64, source: Source) {
        self.edges.push((node, source));
    }

    /// Call once the walk is done.
    pub fn close(&mut self) {
        self.edges.sort_unstable();
        self.edges.dedup();
    }

    fn sources(&self, node: u64) -> std::ops::Range<usize> {
        let before = |end: u64| self.edges.partition_point(|&(to, _)| to < end);
        before(node)..before(node + 1)
    }

    /// Whether `register` holds `value` on every path to `node`. After a failure the graph proves nothing more.
    pub fn holds(&mut self, old: &Image, node: u64, register: Register, value: u64) -> bool {
        let (mut open, mut facts) = (vec![(node, register)], InstructionInfoFactory::new());
        while let Some((node, register)) = open.pop() {
            if !self.constants.insert((node, register, value)) {
                continue;
            }
            for &(_, source) in &self.edges[self.sources(node)] {
                let earlier = match self.guards.get(&source.node) {
                    _ if source == Source::OUTSIDE => return false,
                    Some(&Guard::Equal(compared, with)) if compared == register => {
                        if with == value {
                            continue;
                        } else {
                            return false;
                        }
                    }
                    Some(_) => register,
                    None => {
                        let instruction = old.decode(source.node);
                        let set = match instruction.code() {
                            _ if runs_other_code(&instruction) => return false,
                            _ if !changes(&instruction, register, &mut facts) => {
                                open.push((source.node, register));
                                continue;
                            }
                            Code::Mov_r64_rm64 | Code::Mov_rm64_r64
                                if instruction.op1_register().is_gpr64() =>
                            {
                                open.push((source.node, instruction.op1_register()));
                                continue;
                            }
                            Code::Lea_r64_m if instruction.memory_base() == Register::RIP => {
                                instruction.memory_displacement64()
                            }
                            Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64
                                if old.is_fixed() =>
                            {
                                instruction.immediate(1)
                            }
                            _ => return false,
                        };
                        if set == value { continue } else { return false }
                    }
                };
                open.push((source.node, earlier));
            }
        }
        true
    }

    /// Whether `index` is below `count` at `node`, by what the only path there does.
    pub fn is_below(&self, old: &Image, mut node: u64, index: Register, count: u64) -> bool {
        let mut trace = Trace {
            place: Place::Register(index),
            width: 8,
            edge: None,
            checked: 0,
            count,
        };
        let mut facts = InstructionInfoFactory::new();
        for _ in 0..CHECK_REACH {
            let [(_, source)] = self.edges[self.sources(node)] else {
                return false;
            };
            node = source.node;
            match self.guards.get(&node) {
                _ if source == Source::OUTSIDE => return false,
                Some(&Guard::Below(compared, limit))
                    if trace.place == Place::Register(compared) =>
                {
                    return limit <= count;
                }
                Some(_) => trace.edge = None,
                None => match trace.step_back(&old.decode(node), source.is_taken, &mut facts) {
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
    /// The segment, base and index; the scale; the displacement.
    Memory([Register; 3], u32, u64),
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

fn operand(instruction: &Instruction, number: u32) -> Option<(Place, usize)> {
    let register = instruction.op_register(number);
    let is_high_byte = (Register::AH..=Register::BH).contains(&register);
    match instruction.op_kind(number) {
        OpKind::Register if register.is_gpr() && !is_high_byte => {
            Some((Place::Register(register.full_register()), register.size()))
        }
        OpKind::Memory => {
            let (base, index) = (instruction.memory_base(), instruction.memory_index());
            let place = Place::Memory(
                [instruction.segment_prefix(), base, index],
                instruction.memory_index_scale(),
                instruction.memory_displacement64(),
            );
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
            Place::Memory([_, base, index], ..) => {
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
