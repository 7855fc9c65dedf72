//! One function's instructions, each with its unwind row and its exception handler.

use std::cell::OnceCell;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::labels::inner_references;
use super::program::Program;
use super::reason::Reason;
use super::scan::absolute_range;
use crate::arch::{Body, Idiom};
use crate::ir::FunctionId;
use crate::ir::{Flow, Instruction};
use crate::unwind::{Actions, Lsda, Personality, RowId, Rows};

const NO_ARRIVAL: u32 = u32::MAX;
/// More `nop`s in a row than align a page are room for a patch. The verifier passes them once for each branch there.
const PADDING_LIMIT: usize = 512;

pub struct Listing<'a> {
    pub program: &'a Program<'a>,
    pub function: FunctionId,
    pub body: Box<dyn Body>,
    instructions: Vec<Instruction>,
    /// Each part's addresses and instructions.
    pub parts: SmallVec<[(Range<u64>, Range<usize>); 2]>,
    pub rows: Option<Rows<'a>>,
    pub row_of: Vec<RowId>,
    pub personality: Option<Personality>,
    pub actions: Option<Actions<'a>>,
    /// Each call site's landing pad and action.
    pub handlers: Vec<(Option<u64>, u32)>,
    /// By instruction; empty if the function has no exception table.
    handler_of: Vec<Option<u32>>,
    /// For each byte of each part in turn, its [`Listing::arrival`].
    arrivals: Vec<u32>,
    /// Where each part starts in that list.
    first_bytes: SmallVec<[usize; 2]>,
    pub(super) dead_ends: FixedBitSet,
    pub(super) indirect_jumps: Vec<usize>,
    /// Whether anything may be an address in the function, other than its entry.
    pub(super) has_inner_references: bool,
    jumps_to_thunk: OnceCell<bool>,
}

impl<'a> Listing<'a> {
    pub fn read(program: &'a Program<'a>, function: FunctionId) -> Result<Self, Reason> {
        let mut listing = Self {
            program,
            function,
            body: program.arch.new_body(),
            instructions: Vec::new(),
            parts: SmallVec::new(),
            rows: None,
            row_of: Vec::new(),
            personality: None,
            actions: None,
            handlers: Vec::new(),
            handler_of: Vec::new(),
            arrivals: Vec::new(),
            first_bytes: SmallVec::new(),
            dead_ends: FixedBitSet::new(),
            indirect_jumps: Vec::new(),
            has_inner_references: false,
            jumps_to_thunk: OnceCell::new(),
        };
        listing.decode()?;
        listing.read_rows().ok_or(Reason::UnwindTable)?;
        listing.read_handlers().ok_or(Reason::ExceptionTable)?;
        listing.dead_ends = listing.find_dead_ends();
        let has_inner_references = inner_references(&listing).next().is_some();
        listing.has_inner_references = has_inner_references;
        Ok(listing)
    }

    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    pub fn entry(&self) -> u64 {
        self.parts[0].0.start
    }

    pub fn handler_of(&self, index: usize) -> Option<u32> {
        *self.handler_of.get(index)?
    }

    /// The runs of instructions that have one handler, ascending.
    pub fn covered(&self) -> Vec<(Range<u64>, u32)> {
        let mut runs: Vec<(Range<u64>, u32)> = Vec::new();
        for (instruction, handler) in self.instructions().iter().zip(&self.handler_of) {
            match (runs.last_mut(), *handler) {
                (Some((run, known)), Some(handler))
                    if (run.end, *known) == (instruction.address, handler) =>
                {
                    run.end = instruction.end()
                }
                (_, Some(handler)) => runs.push((instruction.address..instruction.end(), handler)),
                (_, None) => {}
            }
        }
        runs.sort_unstable_by_key(|(run, _)| run.start);
        runs
    }

    /// What tells the frame at an instruction from another.
    pub fn frame_at(&self, index: usize) -> impl std::hash::Hash + Eq + use<'a> {
        (self.rows.as_ref()).map(|rows| rows[self.row_of[index]].cfa)
    }

    /// Whether the unwind rows show a frame at an instruction.
    pub fn has_frame(&self, index: usize) -> bool {
        (self.rows.as_ref()).is_some_and(|rows| !rows.is_frameless(self.row_of[index]))
    }

    /// Whether added code may push registers before the instruction, and still be unwound from.
    pub fn can_lower_stack_at(&self, index: usize) -> bool {
        (self.rows.as_ref()).is_none_or(|rows| rows.allows_borrowing(self.row_of[index]))
    }

    /// The number of the part that holds `address`. All but the first ascend.
    pub fn part_holding(&self, address: u64) -> Option<usize> {
        let number = match self.parts[0].0.contains(&address) {
            true => 0,
            false => 1 + self.parts[1..].partition_point(|(addresses, _)| addresses.end <= address),
        };
        self.parts
            .get(number)?
            .0
            .contains(&address)
            .then_some(number)
    }

    /// The instructions of the part that has this one.
    pub fn part_around(&self, index: usize) -> &Range<usize> {
        &self.parts[self
            .parts
            .partition_point(|(_, indexes)| indexes.end <= index)]
        .1
    }

    pub fn starts_instruction(&self, address: u64) -> bool {
        self.part_holding(address).is_some_and(|number| {
            let own = &self.instructions()[self.parts[number].1.clone()];
            own.binary_search_by_key(&address, |it| it.address).is_ok()
        })
    }

    /// Whether it jumps to code that at once makes an indirect jump of that, as a retpoline does.
    pub fn jumps_to_thunk(&self) -> bool {
        let leads_to_thunk = |instruction: &Instruction| match instruction.flow {
            Flow::Jump(target) | Flow::Branch(_, target) if !self.holds(target) => {
                (self.program.binary.cursor(target))
                    .is_some_and(|code| self.program.arch.starts_with(Idiom::Thunk, code.rest()))
            }
            _ => false,
        };
        *(self.jumps_to_thunk).get_or_init(|| self.instructions().iter().any(leads_to_thunk))
    }

    pub fn holds(&self, address: u64) -> bool {
        self.part_holding(address).is_some()
    }

    /// The first instruction that does anything when control arrives at `address`. `None` if no instruction of
    /// this function starts there, or only padding follows.
    pub fn arrival(&self, address: u64) -> Option<usize> {
        let number = self.part_holding(address)?;
        let offset = (address - self.parts[number].0.start) as usize;
        let index = self.arrivals[self.first_bytes[number] + offset];
        (index != NO_ARRIVAL).then_some(index as usize)
    }

    fn decode(&mut self) -> Result<(), Reason> {
        let binary = self.program.binary;
        for addresses in self.program.ranges(self.function) {
            let first = self.instructions.len();
            let code = binary
                .read(addresses.start, addresses.end - addresses.start)
                .ok_or(Reason::UnclearBounds)?;
            self.body.append(
                code,
                addresses.start,
                &absolute_range(binary),
                &mut self.instructions,
            );
            // A static probe is a `nop` that a tracer replaces.
            let instructions = &mut self.instructions[first..];
            for &probe in self.program.probes(addresses.clone()) {
                match instructions.binary_search_by_key(&probe, |instruction| instruction.address) {
                    Ok(index) if instructions[index].flow == Flow::Padding => {
                        instructions[index].flow = Flow::Next
                    }
                    _ => {}
                }
            }
            let (skipped, mut next) = (self.arrivals.len(), NO_ARRIVAL);
            self.first_bytes.push(skipped);
            self.arrivals.resize(skipped + code.len(), NO_ARRIVAL);
            for (index, instruction) in instructions.iter().enumerate().rev() {
                if instruction.flow != Flow::Padding {
                    next = (first + index) as u32;
                }
                self.arrivals[skipped + (instruction.address - addresses.start) as usize] = next;
            }
            self.parts.push((addresses, first..self.instructions.len()));
        }
        let (mut padding, mut longest_padding) = (0, 0);
        let follows_call = |index: usize| {
            let before = self.instructions[..index].last();
            before.is_some_and(|it| matches!(it.flow, Flow::Call(_) | Flow::IndirectCall))
        };
        for (index, instruction) in self.instructions.iter().enumerate() {
            padding = (padding + 1) * usize::from(instruction.flow == Flow::Padding);
            longest_padding = longest_padding.max(padding);
            match instruction.flow {
                Flow::IndirectJump => self.indirect_jumps.push(index),
                Flow::Return
                    if follows_call(index) && self.body.follows_call_for_more_stack(index) =>
                {
                    return Err(Reason::SplitStack);
                }
                Flow::Return
                    if index != 0
                        && self.program.arch.starts_jump_by_return(
                            binary,
                            self.instructions[index - 1].address,
                        ) =>
                {
                    return Err(Reason::RareBranch);
                }
                Flow::RareBranch(_) => return Err(Reason::RareBranch),
                Flow::Call(target) if target != self.entry() && self.holds(target) => {
                    return Err(Reason::CallsItsOwnMiddle);
                }
                _ => {}
            }
        }
        if longest_padding > PADDING_LIMIT {
            return Err(Reason::ListedByAddress);
        }
        self.arrival(self.entry()).map(drop).ok_or(Reason::Empty)
    }

    fn read_rows(&mut self) -> Option<()> {
        let frames = &self.program.frames;
        self.row_of = vec![RowId::default(); self.instructions().len()];
        if self
            .program
            .parts_of(self.function)
            .all(|part| part.fde.is_none())
        {
            return Some(());
        }
        let mut rows = frames.new_rows();
        for (part, (_, indexes)) in self.program.parts_of(self.function).zip(&self.parts) {
            let fde = &frames.fdes[part.fde? as usize];
            if let Some(personality) = frames.personality(fde) {
                (*self.personality.get_or_insert(personality) == personality).then_some(())?;
            }
            let (mut next, mut current) = (indexes.start, RowId::default());
            frames.for_each_row(fde, |address, row| {
                while next < indexes.end && self.instructions[next].address < address {
                    self.row_of[next] = current;
                    next += 1;
                }
                current = rows.intern(row);
                true
            })?;
            self.row_of[next..indexes.end].fill(current);
        }
        rows.shrink();
        self.rows = Some(rows);
        Some(())
    }

    fn read_handlers(&mut self) -> Option<()> {
        let program = self.program;
        let tables: SmallVec<[_; 2]> = program
            .parts_of(self.function)
            .map(|part| program.frames.fdes[part.fde? as usize].lsda)
            .collect();
        if tables.iter().all(Option::is_none) {
            return Some(());
        }
        self.handler_of = vec![None; self.instructions().len()];
        for (table, (addresses, indexes)) in tables.into_iter().zip(&self.parts) {
            let Some(table) = table else {
                // Exceptions pass through code that has no table, but not through code that a table leaves out.
                self.handler_of[indexes.clone()].fill(Some(self.handlers.len() as u32));
                self.handlers.push((None, 0));
                continue;
            };
            let lsda = Lsda::parse(program.binary.cursor(table)?, addresses.clone())?;
            if lsda.actions.holds_absolute_addresses() && program.binary.is_position_independent() {
                return None;
            }
            self.actions = Some(match self.actions.take() {
                Some(known) => known.union(lsda.actions)?,
                None => lsda.actions,
            });
            let mut site = 0;
            for index in indexes.clone() {
                // The unwinder looks up the byte before a return address.
                let instruction = &self.instructions[index];
                let address = if matches!(instruction.flow, Flow::Call(_) | Flow::IndirectCall) {
                    instruction.end() - 1
                } else {
                    instruction.address
                };
                while lsda
                    .call_sites
                    .get(site)
                    .is_some_and(|site| site.code.end <= address)
                {
                    site += 1;
                }
                let is_covered = lsda
                    .call_sites
                    .get(site)
                    .is_some_and(|site| site.code.start <= address);
                self.handler_of[index] = is_covered.then_some((self.handlers.len() + site) as u32);
            }
            self.handlers.extend(
                lsda.call_sites
                    .iter()
                    .map(|site| (site.landing_pad, site.action)),
            );
        }
        Some(())
    }
}
