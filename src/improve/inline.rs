//! Puts the code of a small callee in place of a hot call.
//!
//! Only code that ignores the stack is taken, so it runs the same without its return address, in its caller's frame. A
//! return becomes a jump to what follows the call. Any other way out becomes a call, which makes up for the one that
//! was left out: of a tail call's target, or of a block in the callee's old body. So the quick path of a function can
//! be inlined though the rest needs a frame.

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::Shortcuts;
use crate::base::rules::Rule;
use crate::ir::{
    Block, BlockId, Cfg, Edge, Exit, Fixup, Flow, IndirectCall, Piece, Role, Source, Target,
};
use crate::lift::Program;

/// The bytes that may stand for one call.
const SIZE_LIMIT: u32 = 160;
const SHUFFLED_SIZE_LIMIT: u32 = 32;
/// Smaller code is priced as this much, for its blocks' other costs.
pub const LEAST_SIZE: u32 = 16;
/// A block that runs in fewer than one in this many calls is left to the old body.
const RARE_BLOCK: u64 = 64;
/// Those blocks together may be reached in one of this many.
const RARE_EXIT: u64 = 8;
/// A tail call that became a call may be inlined in its turn, this many times over.
const DEPTH_LIMIT: u32 = 2;
/// How many jumps are followed to see whether they lead only to a return.
const HOP_LIMIT: usize = 8;
/// Where a step's return leads, until the steps are counted.
const RETURN: Target = Target::Block(BlockId(u32::MAX));

/// What of a function can stand in for a call of it.
struct Body {
    /// The entry first.
    steps: Vec<Step>,
    size: u32,
    entry_count: u64,
}

/// One of its blocks. An edge to a block counts in steps, with one past the last for a return.
struct Step {
    code: Vec<Code>,
    exit: Exit,
    count: u64,
    /// What its indirect jump reached, with counts.
    callees: Vec<(u64, u64)>,
}

struct Code {
    bytes: Vec<u8>,
    fixup: Option<Fixup>,
    role: Role,
}

pub struct Inliner<'i> {
    program: &'i Program<'i>,
    /// By entry.
    bodies: FxHashMap<u64, Body>,
    /// How often a call must run for each byte that it adds. `None` in a shuffle.
    price: Option<u64>,
}

impl<'i> Inliner<'i> {
    /// `stays_whole` tells by its entry whether a function must be called, as for a debugger.
    pub fn new(
        program: &'i Program<'i>,
        cfgs: &[Cfg],
        price: Option<u64>,
        stays_whole: impl Fn(u64) -> bool + Sync,
    ) -> Self {
        let free: FxHashSet<_> = (cfgs.iter().filter(|cfg| !program.is_probed(cfg.function)))
            .map(|cfg| program.entry(cfg.function))
            .filter(|&entry| !stays_whole(entry))
            .collect();
        let body_of = |cfg: &Cfg| {
            let entry = program.entry(cfg.function);
            let is_wanted = price
                .is_none_or(|price| cfg.entry_count / u64::from(LEAST_SIZE) >= price)
                && cfg.personality.is_none()
                && cfg.exceptions.is_none()
                && free.contains(&entry);
            let shortcuts = program.arch.shortcuts().filter(|_| is_wanted)?;
            let reader = Reader {
                program,
                shortcuts,
                free: &free,
                cfg,
            };
            Some((entry, reader.body(price.is_none())?))
        };
        Self {
            program,
            bodies: cfgs.par_iter().filter_map(body_of).collect(),
            price,
        }
    }

    pub fn inline_calls(&self, cfg: &mut Cfg) {
        if self.bodies.is_empty() {
            return;
        }
        let may_pay = |id: &BlockId| self.price.is_none_or(|it| cfg[*id].count >= it);
        let mut open: Vec<_> = cfg.ids().filter(may_pay).map(|id| (id, 0)).collect();
        // The indirect calls of the blocks that were cut, by site.
        let mut new_homes = FxHashMap::default();
        while let Some((id, depth)) = open.pop() {
            // Later calls first, so that cutting the block leaves the earlier ones in it.
            for position in (0..cfg[id].pieces.len()).rev() {
                let count = cfg[id].count;
                let pays = |body: &&Body| {
                    self.price
                        .is_none_or(|it| count / u64::from(body.size) >= it)
                };
                let callee = cfg[id].pieces[position].callee();
                let Some(body) = callee.and_then(|it| self.bodies.get(&it)).filter(pays) else {
                    continue;
                };
                log::trace!(
                    "{:#x}: the call at {:#x} is inlined",
                    self.program.entry(cfg.function),
                    cfg[id].pieces[position].origin
                );
                let rest = BlockId::new(cfg.blocks.len());
                let later = cfg[id].pieces[position + 1..].iter();
                new_homes.extend(later.map(|piece| ((id, piece.origin), rest)));
                let tail_calls = self.replace_call(cfg, id, position, body);
                if depth < DEPTH_LIMIT {
                    open.extend(tail_calls.into_iter().map(|it| (it, depth + 1)));
                }
            }
        }
        for call in &mut cfg.indirect_calls {
            call.block = *new_homes
                .get(&(call.block, call.site))
                .unwrap_or(&call.block);
        }
    }

    /// Adds a block for what follows the call, and then the body's. Gives those that call where it made a tail call.
    fn replace_call(
        &self,
        cfg: &mut Cfg,
        id: BlockId,
        position: usize,
        body: &Body,
    ) -> Vec<BlockId> {
        let (call, count) = (cfg[id].pieces[position], cfg[id].count);
        let (rest, first) = (BlockId::new(cfg.blocks.len()), cfg.blocks.len() + 1);
        let goto = |to, count| {
            Exit::Goto(Edge {
                to: Target::Block(to),
                count,
            })
        };
        let block = &mut cfg[id];
        let after = block.pieces.split_off(position + 1);
        block.pieces.pop();
        let exit = std::mem::replace(&mut block.exit, goto(BlockId::new(first), count));
        let after = Block {
            exit_origin: std::mem::replace(&mut block.exit_origin, call.origin),
            exit_row: std::mem::replace(&mut block.exit_row, call.row),
            ..Block::added(&call, after, exit, count)
        };
        cfg.add_block(after);

        let share = count as f64 / body.entry_count.max(1) as f64;
        let scaled = |count: u64| (count as f64 * share).ceil() as u64;
        let mut ways_out: Vec<Edge> = Vec::new();
        for step in &body.steps {
            let mut exit = step.exit.clone();
            for edge in exit.edges_mut() {
                edge.count = scaled(edge.count);
                edge.to = Target::Block(match edge.block() {
                    Some(to) if to.index() == body.steps.len() => rest,
                    Some(to) => BlockId::new(first + to.index()),
                    None => {
                        let known = ways_out.iter().position(|it| it.to == edge.to);
                        let number = known.unwrap_or(ways_out.len());
                        ways_out.extend(known.is_none().then_some(Edge::new(edge.to)));
                        ways_out[number].count = ways_out[number].count.saturating_add(edge.count);
                        BlockId::new(first + body.steps.len() + number)
                    }
                });
            }
            let piece = |code: &Code| Piece {
                fixup: code.fixup,
                role: code.role,
                ..cfg.add_code(&code.bytes, &call)
            };
            let pieces = step.code.iter().map(piece).collect();
            let block = cfg.add_block(Block::added(&call, pieces, exit, scaled(step.count)));
            cfg.indirect_calls
                .extend(step.callees.iter().map(|&(callee, count)| IndirectCall {
                    block,
                    site: call.origin,
                    callee,
                    count: scaled(count),
                }));
        }
        let add_call = |edge: Edge| {
            let piece = Piece {
                role: Role::Call,
                ..cfg.add_snippet(&self.program.arch.call(), edge.to, &call)
            };
            cfg.add_block(Block::added(
                &call,
                vec![piece],
                goto(rest, edge.count),
                edge.count,
            ))
        };
        ways_out.into_iter().map(add_call).collect()
    }
}

/// Takes a [`Body`] from a function's graph.
struct Reader<'r> {
    program: &'r Program<'r>,
    shortcuts: &'r dyn Shortcuts,
    /// The entries of the functions that nothing patches, probes or stops in.
    free: &'r FxHashSet<u64>,
    cfg: &'r Cfg<'r>,
}

impl Reader<'_> {
    /// A shuffle has no counts to tell what is rare, so it takes a function whole or not at all.
    fn body(&self, is_shuffle: bool) -> Option<Body> {
        let cfg = self.cfg;
        let size_limit = if is_shuffle {
            SHUFFLED_SIZE_LIMIT
        } else {
            SIZE_LIMIT
        };
        let branch_size = self.program.arch.branch_sizes().short_branch;
        let mut ids = vec![BlockId::ENTRY];
        let mut steps = vec![self.step(BlockId::ENTRY)?];
        let (mut size, mut left_out) = (0, 0u64);
        if self.only_returns(cfg[BlockId::ENTRY].start())? {
            return self.empty_body().filter(|_| !is_shuffle);
        }
        // Branches may have been sent past these, and the old code still runs them.
        for block in (cfg.blocks.iter()).filter(|it| it.pieces.is_empty() && !it.origin.is_empty())
        {
            self.only_returns(block.origin.start)?;
        }
        for number in 0.. {
            let Some(step) = steps.get_mut(number) else {
                break;
            };
            size += branch_size
                + step
                    .code
                    .iter()
                    .map(|it| it.bytes.len() as u32)
                    .sum::<u32>();
            if size > size_limit {
                return None;
            }
            let mut exit = std::mem::replace(&mut step.exit, Exit::Stop);
            if let Exit::Stop = exit {
                let count = step.count;
                step.exit = Exit::Goto(Edge { to: RETURN, count });
                continue;
            }
            for edge in exit.edges_mut() {
                let address = match edge.to {
                    Target::Block(to) => cfg[to].start(),
                    Target::Code(address) => address,
                    _ => return None,
                };
                if self.only_returns(address)? {
                    edge.to = RETURN;
                    continue;
                }
                let Some(to) = edge.block() else {
                    size += self.program.arch.call().bytes.len() as u32;
                    continue;
                };
                if !ids.contains(&to) {
                    let is_usual = is_shuffle || cfg[to].count > cfg.entry_count / RARE_BLOCK;
                    let Some(step) = is_usual.then(|| self.step(to)).flatten() else {
                        (cfg.is_intact(to) && !is_shuffle).then_some(())?;
                        left_out = left_out.saturating_add(edge.count);
                        edge.to = Target::Old(address);
                        continue;
                    };
                    ids.push(to);
                    steps.push(step);
                }
                edge.to = Target::Block(BlockId::new(ids.iter().position(|&it| it == to)?));
            }
            steps[number].exit = exit;
        }
        let end = Target::Block(BlockId::new(steps.len()));
        let edges = steps.iter_mut().flat_map(|step| step.exit.edges_mut());
        edges
            .filter(|edge| edge.to == RETURN)
            .for_each(|edge| edge.to = end);
        (left_out <= cfg.entry_count / RARE_EXIT).then_some(Body {
            steps,
            size: size.max(LEAST_SIZE),
            entry_count: cfg.entry_count,
        })
    }

    /// For a function that only returns. An exported one may well be there for a debugger to stop in.
    fn empty_body(&self) -> Option<Body> {
        let (entry, count) = (self.program.entry(self.cfg.function), self.cfg.entry_count);
        (!self.program.is_exported(entry)).then_some(())?;
        let code = Code {
            bytes: self.shortcuts.placeholder().to_vec(),
            fixup: None,
            role: Role::Plain,
        };
        let to = Target::Block(BlockId::new(1));
        let step = Step {
            code: vec![code],
            exit: Exit::Goto(Edge { to, count }),
            count,
            callees: Vec::new(),
        };
        Some(Body {
            steps: vec![step],
            size: LEAST_SIZE,
            entry_count: count,
        })
    }

    /// Its exit is [`Exit::Stop`] if it returns, and else still the block's own.
    fn step(&self, id: BlockId) -> Option<Step> {
        let (cfg, block) = (self.cfg, &self.cfg[id]);
        let rows = cfg.rows.as_ref()?;
        let own_part = self.program.part_at(self.program.entry(cfg.function))?;
        let is_plain =
            |piece: &Piece| piece.source == Source::Input && rows.is_as_at_entry(piece.row);
        if !block.pieces.iter().all(is_plain)
            || !rows.is_as_at_entry(block.exit_row)
            || !own_part.contains(&block.origin.start)
        {
            return None;
        }
        let code_of = |piece: &Piece| Code {
            bytes: cfg.bytes_of(self.program.binary, piece).to_vec(),
            fixup: piece.fixup,
            role: piece.role,
        };
        let mut code: Vec<_> = block.pieces.iter().map(code_of).collect();
        let (mut exit, mut call) = (block.exit.clone(), None);
        match block.exit {
            Exit::Stop => {
                let (start, last) = (block.pieces.last()?.origin, code.last_mut()?);
                let kept = block.exit_origin.checked_sub(start)? as usize;
                self.shortcuts
                    .is_plain_return(last.bytes.get(kept..)?)
                    .then_some(())?;
                let cut = (last.bytes.len() - kept) as u8;
                last.bytes.truncate(kept);
                last.fixup.iter_mut().for_each(|it| it.from_end -= cut);
            }
            Exit::Indirect { targets: None, .. } => {
                let jump = code.pop()?;
                exit = Exit::Stop;
                call = Some(Code {
                    bytes: self.shortcuts.call_for_jump(&jump.bytes)?,
                    role: Role::IndirectCall,
                    ..jump
                });
            }
            Exit::Indirect { .. } => return None,
            Exit::Goto(_) | Exit::Branch { .. } => {}
        }
        let all: Vec<_> = code
            .iter()
            .flat_map(|it| it.bytes.iter().copied())
            .collect();
        self.shortcuts.ignores_stack(&all).then_some(())?;
        // No indirect branch is to land here.
        if let Some(first) = code.first_mut()
            && let Some(mark) = self.program.arch.branch_mark(&first.bytes)
        {
            first.bytes.drain(..mark.len());
        }
        code.retain(|it| !it.bytes.is_empty());
        code.extend(call);
        let seen = cfg.indirect_calls.iter().filter(|it| it.block == id);
        Some(Step {
            code,
            exit,
            count: block.count,
            callees: seen.map(|it| (it.callee, it.count)).collect(),
        })
    }

    /// Whether the old code at `address` comes to a return before it does anything. `None` if that takes too long,
    /// or if it does so by way of code that must run.
    fn only_returns(&self, mut address: u64) -> Option<bool> {
        let program = self.program;
        let mut may_skip = true;
        for _ in 0..HOP_LIMIT {
            may_skip &= self.may_skip(address) || Rule::SkippedReturns.is_off();
            let code = program.binary.cursor(address)?.rest();
            let mut instruction = program.instruction_at(address)?;
            if instruction.flow == Flow::IndirectJump {
                let own = code.get(..instruction.size.into())?;
                (program.arch).decode(own, address, &(0..0), &mut |it| instruction = it);
                let callee = instruction
                    .slot()
                    .and_then(|it| program.constant_callee(it));
                instruction.flow = callee.map_or(instruction.flow, Flow::Jump);
            }
            address = match instruction.flow {
                Flow::Padding | Flow::BranchMark => instruction.end(),
                Flow::Jump(target) => target,
                _ if self.shortcuts.is_plain_return(code) => return may_skip.then_some(true),
                _ => return Some(false),
            };
        }
        None
    }

    /// A function that does nothing may be there to be patched, or for a tracer or a debugger to stop in.
    fn may_skip(&self, address: u64) -> bool {
        let own = self.program.entry(self.cfg.function);
        (self.program.part_at(address)).is_some_and(|part| {
            part.start == own
                || (self.free.contains(&part.start) && !self.program.is_exported(part.start))
        })
    }
}
