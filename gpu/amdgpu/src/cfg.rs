//! A function's machine code as a control-flow graph.

use std::collections::BTreeSet;
use std::ops::Range;

use rbolt_passes::graph::{Adjacency, BlockId, DepthFirst, Graph};

use super::addresses::Registers;
use super::decode::{Condition, Decoder, Effect, Operand};
use super::{KernelHeader, Target};

/// The calling convention keeps the return address in `s[30:31]`.
const RETURN_ADDRESS: Operand = Operand::Register(30);

/// One function's instructions.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub target: Target,
    pub bytes: &'a [u8],
    /// That of the first byte, which is the entry.
    pub address: u64,
    pub role: Role,
    /// Whether a function starts at an address, so that a jump there is a tail call.
    pub is_function: &'a dyn Fn(u64) -> bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It has no caller, so a jump to an unknown address is an error.
    Kernel,
    Function,
    /// Like a function, but no symbol says where it ends, and data may follow it.
    Raw,
}

/// Block 0 is the entry. A conditional branch's first edge jumps, and its second falls through.
#[derive(Clone, Debug)]
pub struct Cfg {
    pub graph: Adjacency,
    /// In the order of their addresses. Code that nothing reaches, such as padding, has no block.
    pub blocks: Vec<Block>,
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub addresses: Range<u64>,
    pub instruction_count: u32,
    /// The condition of the branch that ends it.
    pub condition: Option<Condition>,
}

/// A call, or a jump to another function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub address: u64,
    /// None for a call through a pointer.
    pub target: Option<u64>,
}

/// Why a function has no graph. Offsets count from its first instruction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodeError {
    #[error("target {0} is not one that rbolt can decode (gfx8 to gfx12)")]
    UnknownTarget(String),
    #[error("it has no code")]
    NoCode,
    #[error("offset {0:#x}: unknown or incomplete instruction")]
    BadInstruction(u64),
    #[error("offset {0:#x}: the target of this jump can't be resolved")]
    UnresolvedJump(u64),
    #[error(
        "offset {0:#x}: this jump leads to {1:#x}, where no instruction of the function starts"
    )]
    StrayJump(u64, u64),
    #[error("offset {0:#x}: control runs past the end of the function")]
    RunsOffEnd(u64),
}

impl CodeError {
    /// Of the instruction at fault.
    pub fn offset(&self) -> Option<u64> {
        match *self {
            Self::UnknownTarget(_) | Self::NoCode => None,
            Self::BadInstruction(offset)
            | Self::UnresolvedJump(offset)
            | Self::StrayJump(offset, _)
            | Self::RunsOffEnd(offset) => Some(offset),
        }
    }
}

impl Cfg {
    pub fn calls_in(&self, block: BlockId) -> impl Iterator<Item = &Call> {
        let addresses = &self.blocks[block].addresses;
        let first = self
            .calls
            .partition_point(|call| call.address < addresses.start);
        self.calls[first..]
            .iter()
            .take_while(|call| call.address < addresses.end)
    }

    pub fn block_at(&self, address: u64) -> Option<BlockId> {
        let index = (self.blocks).partition_point(|block| block.addresses.end <= address);
        let is_inside = self.blocks.get(index)?.addresses.contains(&address);
        is_inside.then(|| BlockId::new(index))
    }
}

/// How a block ends.
#[derive(Clone, Debug)]
enum Exit {
    FallThrough,
    Jump(u64),
    JumpIf(Condition, u64),
    Stop,
    /// An error only if the block can be reached.
    Fault(CodeError),
}

/// What one pass over the instructions finds.
#[derive(Default)]
struct Sweep {
    /// The address of each instruction, and then of the end.
    boundaries: Vec<u64>,
    /// By the address of the last instruction of a block, in order.
    exits: Vec<(u64, Exit)>,
    calls: Vec<Call>,
    /// Each jump whose target was computed, with the first instruction of the computation.
    long_jumps: Vec<Range<u64>>,
}

impl<'a> Code<'a> {
    /// A shader as a driver or an emulator holds it. Addresses are offsets into `bytes`.
    pub fn raw(bytes: &'a [u8], target: Target) -> Self {
        let entry = KernelHeader::of(bytes).map_or(0, |header| header.entry_offset);
        Self {
            target,
            bytes: &bytes[entry..],
            address: entry as u64,
            role: Role::Raw,
            is_function: &|_| false,
        }
    }

    /// The address of each instruction.
    pub fn instruction_addresses(&self) -> Result<Vec<u64>, CodeError> {
        let mut boundaries = self.sweep()?.boundaries;
        boundaries.pop();
        Ok(boundaries)
    }

    pub fn cfg(&self) -> Result<Cfg, CodeError> {
        build(self.sweep()?, self.address)
    }

    fn sweep(&self) -> Result<Sweep, CodeError> {
        let unknown = || CodeError::UnknownTarget(self.target.to_string());
        let decoder = Decoder::new(self.target).ok_or_else(unknown)?;
        let (code, start) = (self.bytes, self.address);
        if code.is_empty() {
            return Err(CodeError::NoCode);
        }
        let mut end = start.saturating_add(code.len() as u64);
        // The farthest address that control can reach from the instructions so far.
        let mut farthest = start;
        let mut sweep = Sweep::default();
        let mut registers = Registers::default();
        let (mut address, mut computed_from) = (start, None);
        // Whether control may end here without an instruction that says so.
        let mut may_stop = false;
        while address < end {
            let offset = address - start;
            let decoded = decoder.decode(&code[offset as usize..]);
            let length = decoded.map_or(4, |it| u64::from(it.length));
            let next = address.saturating_add(length).min(end);
            let effect = decoded.map(|instruction| instruction.effect);
            // Until it is linked, a jump to another function adds 0 to the program counter.
            let is_linked = |&to: &u64| computed_from.is_none_or(|from| to.wrapping_sub(from) != 4);
            let mut call = |target| sweep.calls.push(Call { address, target });
            let exit = match effect {
                None => Some(Exit::Fault(CodeError::BadInstruction(offset))),
                Some(Effect::End) => Some(Exit::Stop),
                Some(Effect::Unresolvable) => Some(Exit::Fault(CodeError::UnresolvedJump(offset))),
                Some(Effect::Branch(by)) => Some(Exit::Jump(next.wrapping_add_signed(by))),
                Some(Effect::BranchIf(test, by)) => {
                    Some(Exit::JumpIf(test, next.wrapping_add_signed(by)))
                }
                Some(Effect::JumpTo(pair)) => Some(match registers.pair(pair).filter(is_linked) {
                    Some(target) => {
                        (sweep.long_jumps).push(computed_from.unwrap_or(address)..address);
                        Exit::Jump(target)
                    }
                    None if self.role == Role::Kernel => {
                        Exit::Fault(CodeError::UnresolvedJump(offset))
                    }
                    // A compiler's functions leave this way only to return or for a tail call.
                    None => {
                        if pair != RETURN_ADDRESS {
                            call(None);
                        }
                        Exit::Stop
                    }
                }),
                Some(Effect::Call(by)) => {
                    call(Some(next.wrapping_add_signed(by)));
                    registers.forget_all();
                    None
                }
                Some(Effect::CallTo(pair)) => {
                    let is_callee = |&to: &u64| self.role == Role::Raw || (self.is_function)(to);
                    call(registers.pair(pair).filter(is_linked).filter(is_callee));
                    registers.forget_all();
                    None
                }
                Some(effect) => {
                    if let Effect::GetAddress(_) = effect {
                        computed_from = Some(address);
                    }
                    registers.apply(effect, next);
                    None
                }
            };
            may_stop = match effect {
                Some(Effect::Trap | Effect::Call(_) | Effect::CallTo(_)) => true,
                Some(Effect::Padding) => may_stop,
                _ => false,
            };
            let exit = match exit {
                Some(Exit::Jump(to)) if !(start..end).contains(&to) && (self.is_function)(to) => {
                    call(Some(to));
                    Some(Exit::Stop)
                }
                None if next == end && may_stop => Some(Exit::Stop),
                exit => exit,
            };
            farthest = farthest.max(match exit {
                None | Some(Exit::FallThrough) => next,
                Some(Exit::Jump(to)) => to,
                Some(Exit::JumpIf(_, to)) => to.max(next),
                Some(Exit::Stop | Exit::Fault(_)) => address,
            });
            // Data that was decoded as branches would split the real blocks.
            if self.role == Role::Raw && farthest < next {
                end = next;
            }
            if let Some(exit) = exit {
                sweep.exits.push((address, exit));
                registers.forget_all();
            }
            sweep.boundaries.push(address);
            address = next;
        }
        sweep.boundaries.push(end);
        Ok(sweep)
    }
}

fn build(sweep: Sweep, start: u64) -> Result<Cfg, CodeError> {
    let boundaries = &sweep.boundaries;
    let index_of = |address: u64| boundaries.binary_search(&address).ok();
    let mut leaders = BTreeSet::from([0, boundaries.len() - 1]);
    for (address, exit) in &sweep.exits {
        leaders.extend(index_of(*address).map(|index| index + 1));
        if let Exit::Jump(target) | Exit::JumpIf(_, target) = exit {
            leaders.extend(index_of(*target));
        }
    }
    let leaders = Vec::from_iter(leaders);
    let starts: Vec<u64> = leaders.iter().map(|&index| boundaries[index]).collect();
    let end = boundaries[boundaries.len() - 1];

    let mut exits = sweep.exits.iter().peekable();
    let (mut graph, mut blocks, mut faults) = (Adjacency::default(), Vec::new(), Vec::new());
    for bounds in leaders.windows(2) {
        let addresses = boundaries[bounds[0]]..boundaries[bounds[1]];
        let last = boundaries[bounds[1] - 1];
        let exit = exits.next_if(|(address, _)| *address == last);
        let exit = exit.map_or(&Exit::FallThrough, |(_, exit)| exit);
        let block_at = |target: u64| match starts.binary_search(&target) {
            Ok(index) if target < end => Ok(BlockId::new(index)),
            Ok(_) => Err(CodeError::RunsOffEnd(last - start)),
            Err(_) => Err(CodeError::StrayJump(last - start, target)),
        };
        // Another way into the computation of a jump's target could bring another value.
        let long_jump = sweep
            .long_jumps
            .binary_search_by_key(&last, |jump| jump.end);
        let is_doubtful = long_jump.is_ok_and(|it| sweep.long_jumps[it].start < addresses.start);
        let successors: Result<Vec<_>, _> = match *exit {
            _ if is_doubtful => Err(CodeError::UnresolvedJump(last - start)),
            Exit::FallThrough => [addresses.end].into_iter().map(block_at).collect(),
            Exit::Jump(target) => [target].into_iter().map(block_at).collect(),
            Exit::JumpIf(_, target) => [target, addresses.end].into_iter().map(block_at).collect(),
            Exit::Stop => Ok(Vec::new()),
            Exit::Fault(ref error) => Err(error.clone()),
        };
        let block = graph.push(successors.iter().flatten().copied());
        faults.extend(successors.err().map(|error| (block, error)));
        blocks.push(Block {
            addresses,
            instruction_count: (bounds[1] - bounds[0]) as u32,
            condition: match *exit {
                Exit::JumpIf(condition, _) => Some(condition),
                _ => None,
            },
        });
    }

    let search = DepthFirst::new(&graph);
    if let Some((_, error)) = faults.into_iter().find(|it| search.is_reachable(it.0)) {
        return Err(error);
    }
    let kept: Vec<BlockId> = (graph.blocks().filter(|&it| search.is_reachable(it))).collect();
    let renumber = |block| BlockId::new(kept.partition_point(|&other| other < block));
    let mut cfg = Cfg {
        graph: (kept.iter().map(|&it| graph.successors(it).map(renumber))).collect(),
        blocks: kept.iter().map(|&block| blocks[block].clone()).collect(),
        calls: Vec::new(),
    };
    let calls = sweep.calls.into_iter();
    cfg.calls = calls
        .filter(|call| cfg.block_at(call.address).is_some())
        .collect();
    Ok(cfg)
}
