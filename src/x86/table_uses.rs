//! Whether a table's load leaves anything that later code reads.

use std::ops::Range;

use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, RflagsBits};
use rustc_hash::FxHashSet;

use super::decode::{Body, Flow};
use super::dispatch::{Node, TableLoad};

/// A search that looks at this many instructions gives up, and answers "live".
const WORK_LIMIT: usize = 20_000;

const STATUS_FLAGS: u8 = (RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF) as u8;

/// What a run of instructions does with the status flags, as sets of them.
#[derive(Clone, Copy, Default)]
pub struct FlagUse {
    /// Read before they are written.
    reads: u8,
    overwrites: u8,
}

impl Body {
    pub fn flag_use(&self, instructions: Range<usize>) -> FlagUse {
        let mut usage = FlagUse::default();
        for index in instructions {
            let raw = &self.raw[index];
            usage.reads |= raw.rflags_read() as u8 & STATUS_FLAGS & !usage.overwrites;
            // A shift by zero, or a string instruction repeated no times, leaves the flags alone.
            let may_keep = raw.is_string_instruction()
                || (1..raw.op_count()).any(|operand| {
                    raw.op_register(operand) == Register::CL && is_shift(raw.mnemonic())
                });
            usage.overwrites |= match self.instructions[index].flow {
                // The ABI passes no flags into or out of a function.
                Flow::Call(_) | Flow::IndirectCall | Flow::Return => STATUS_FLAGS,
                Flow::SystemCall => 0,
                _ if may_keep => 0,
                _ => raw.rflags_modified() as u8 & STATUS_FLAGS,
            };
            if usage.overwrites == STATUS_FLAGS {
                break;
            }
        }
        usage
    }

    /// Whether a comparison can go before `load`, which is in `node`.
    pub fn are_flags_dead(&self, load: &TableLoad, nodes: &[Node], node: u32) -> bool {
        self.is_dead(
            nodes,
            node,
            load.instruction,
            STATUS_FLAGS,
            |index, pending| {
                let usage = self.flag_use(index..index + 1);
                (usage.reads & pending == 0).then_some(pending & !usage.overwrites)
            },
        )
    }

    /// Whether nothing but the jump that ends `node` sees what `load` yields.
    pub fn only_jumps(&self, load: &TableLoad, nodes: &[Node], node: u32) -> bool {
        let instructions = &nodes[node as usize].instructions;
        let jump = instructions.end - 1;
        if load.instruction == jump {
            return true;
        }
        let register = self.raw[jump].op0_register();
        if !instructions.contains(&load.instruction)
            || self.raw[load.instruction].op0_register().full_register() != register
        {
            return false;
        }
        let mut factory = InstructionInfoFactory::new();
        self.is_dead(nodes, node, load.instruction + 1, 1, |index, _| {
            let raw = &self.raw[index];
            let is_first_pass = (load.instruction..=jump).contains(&index);
            let extends_entry = raw.op0_kind() == OpKind::Register
                && raw.op0_register() == register
                && matches!(raw.mnemonic(), Mnemonic::Add | Mnemonic::Lea);
            if index == jump || (is_first_pass && index != load.instruction && extends_entry) {
                return Some(1);
            }
            match self.instructions[index].flow {
                Flow::Call(_) | Flow::IndirectCall if is_argument(register) => return None,
                Flow::Return if matches!(register, Register::RAX | Register::RDX) => return None,
                _ => {}
            }
            let mut pending = !matches!(
                (self.instructions[index].flow, register),
                (Flow::Call(_) | Flow::IndirectCall, Register::RAX)
            );
            for used in factory
                .info(raw)
                .used_registers()
                .iter()
                .filter(|used| used.register().full_register() == register)
            {
                match used.access() {
                    OpAccess::Write if used.register().size() >= 4 => pending = false,
                    OpAccess::Write | OpAccess::CondWrite => {}
                    _ => return None,
                }
            }
            Some(pending.into())
        })
    }

    /// Walks every path from `start`. `step` gives the bits still unwritten after an instruction, or `None` if it
    /// reads one of them.
    fn is_dead(
        &self,
        nodes: &[Node],
        node: u32,
        start: usize,
        bits: u8,
        mut step: impl FnMut(usize, u8) -> Option<u8>,
    ) -> bool {
        let mut paths = vec![(node, start, bits)];
        let mut seen = FxHashSet::default();
        let mut work = 0;
        'paths: while let Some((node, start, mut pending)) = paths.pop() {
            let node = &nodes[node as usize];
            for index in start..node.instructions.end {
                work += 1;
                match step(index, pending) {
                    Some(0) => continue 'paths,
                    Some(left) if work < WORK_LIMIT => pending = left,
                    _ => return false,
                }
            }
            if node.is_open {
                return false;
            }
            let next = node
                .successors
                .iter()
                .chain(node.landing_pads.iter().map(|(_, pad)| pad));
            paths.extend(
                next.filter(|&&next| seen.insert((next, pending)))
                    .map(|&next| (next, nodes[next as usize].instructions.start, pending)),
            );
        }
        true
    }
}

fn is_shift(mnemonic: Mnemonic) -> bool {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    matches!(
        mnemonic,
        Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd
    )
}

fn is_argument(register: Register) -> bool {
    matches!(
        register,
        Register::RDI | Register::RSI | Register::RDX | Register::RCX | Register::R8 | Register::R9
    )
}
