//! A function as blocks that can be put in any order.
//!
//! A block is a list of pieces and an exit. The exit is the only record of its branches; their instructions are made
//! at emission.

use std::ops::{Index, IndexMut, Range};

pub use rbolt_passes::graph::BlockId;
use smallvec::SmallVec;

use super::provenance::Provenance;
use super::{Condition, Field, Register, Snippet};
use crate::base::rules::Rule;
use crate::elf::Binary;
use crate::unwind::{Actions, Personality, RowId, Rows};

/// Functions are numbered in the order of their entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub u32);

impl FunctionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Default)]
pub struct Cfg<'a> {
    pub function: FunctionId,
    /// The entry first, then in their old order, then any that passes added.
    pub blocks: Vec<Block>,
    /// The bytes of the pieces that are not copied from the input.
    pub new_code: Vec<u8>,
    /// Jump tables, of which the copy gets clones.
    pub tables: Vec<Table>,
    /// Where each indirect jump may go. Jumps share these lists.
    pub target_sets: Vec<Vec<BlockId>>,
    /// The blocks whose first instruction a jump replaces in the old body, which runs from labels and marked calls.
    pub trampolines: Vec<BlockId>,
    /// `None` for code that has no unwind information.
    pub rows: Option<Rows<'a>>,
    pub personality: Option<Personality>,
    pub exceptions: Option<Exceptions<'a>>,
    /// Where the old body can safely take a jump to the copy.
    pub entry_patch: Option<Range<u64>>,
    /// If the entry is an [active mark](super::Flow::ActiveMark): the block after it, which has a trampoline instead.
    pub past_mark: Option<BlockId>,
    /// Whether the code could depend on its own address, or on a label's distance from it.
    pub needs_old_address: bool,
    /// Whether anything may give out an address inside it, to which an indirect jump may then lead.
    pub has_labels: bool,
    /// If it has tables: the instructions past its entry that the file may refer to.
    pub labels: Vec<u64>,
    /// Whether every way into the middle of the old body is known, so that jumps may be patched into it.
    pub has_known_flow: bool,
    /// Whether its copy is beyond a branch's reach of the old code, so that its patches are longer.
    pub is_far: bool,
    /// The index of an identical graph, whose copy serves this one too.
    pub shares_copy_of: Option<u32>,
    /// Whether its fragments are taken to lie within a short branch's reach of each other.
    pub has_near_fragments: bool,
    /// How often the function was called.
    pub entry_count: u64,
    /// Whether an exact profile left it out, so that the compiler's order is kept.
    pub keeps_order: bool,
    pub provenance: Provenance,
    /// How many branches it took in the input, noted before any pass changes it.
    pub taken_before: u64,
    /// What the profile saw its indirect calls and tail calls reach, by site.
    pub indirect_calls: Vec<IndirectCall>,
}

#[derive(Clone, Copy)]
pub struct IndirectCall {
    pub block: BlockId,
    pub site: u64,
    pub callee: u64,
    pub count: u64,
}

#[derive(Clone)]
pub struct Block {
    /// The old addresses, padding included.
    pub origin: Range<u64>,
    pub pieces: Vec<Piece>,
    pub exit: Exit,
    /// The old address that the exit's branches stand for, and their unwind row.
    pub exit_origin: u64,
    pub exit_row: RowId,
    /// Whether a jump can overwrite its start in the old body.
    pub has_room_for_jump: bool,
    pub count: u64,
}

/// A run of instructions with one unwind row, one exception handler and at most one address to fix.
#[derive(Clone, Copy)]
pub struct Piece {
    pub origin: u64,
    pub size: u32,
    pub source: Source,
    pub role: Role,
    pub row: RowId,
    /// Indexes [`Exceptions::handlers`].
    pub handler: Option<u32>,
    pub fixup: Option<Fixup>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The input's bytes at the piece's origin.
    Input,
    /// The bytes at this offset of [`Cfg::new_code`].
    New(u32),
}

/// A piece of any role but `Plain` is that one instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// Its fixup names the callee.
    Call,
    IndirectCall,
    IndirectJump,
    SystemCall,
    /// It ends in a branch to the old body.
    Guard,
}

#[derive(Clone, Copy)]
pub struct Fixup {
    pub target: Target,
    pub field: Field,
    /// How far before the piece's end the field starts.
    pub from_end: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Block(BlockId),
    /// Code that control passes to: the copy, if this is the entry of a function that moved.
    Code(u64),
    /// An address used as a value, which changes only if every use of it does.
    Value(u64),
    /// This very address of the input.
    Old(u64),
    /// The clone of one of [`Cfg::tables`], less what the load's base register holds.
    Table(u32),
    /// One of the function's counters, in instrumented code.
    Counter(u32),
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub to: Target,
    pub count: u64,
}

#[derive(Clone)]
pub enum Exit {
    /// The last piece returns or traps.
    Stop,
    Goto(Edge),
    Branch {
        condition: Condition,
        taken: Edge,
        not_taken: Edge,
    },
    /// The last piece jumps to one of a target set, or out of the copy. `edges` are those that the profile saw.
    Indirect {
        targets: Option<u32>,
        edges: Vec<Edge>,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub struct Table {
    pub address: u64,
    /// What the copy's load adds to its blank: the value of its base register, or 0.
    pub register_value: u64,
    /// What the clone's entries are added to; `None` if they are whole addresses.
    pub base: Option<u64>,
    pub entry_size: u64,
    /// What the clone's address must be a multiple of, besides that.
    pub alignment: u64,
    /// Where each entry led, and where the clone's does.
    pub entries: Vec<(u64, Target)>,
    pub leftovers: Leftovers,
}

/// What the input leaves in a register after a table's jump, where the copy leaves something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Leftover {
    /// The address of the case.
    Case,
    /// Its distance from this address.
    Distance(u64),
    /// This address.
    Base(u64),
}

pub type Leftovers = SmallVec<[(Register, Leftover); 2]>;

#[derive(Clone)]
pub struct Exceptions<'a> {
    pub handlers: Vec<Handler>,
    /// The old addresses that each handler covers, ascending. Branches get theirs from this.
    pub covered: Vec<(Range<u64>, u32)>,
    pub actions: Actions<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handler {
    pub landing_pad: Option<Target>,
    pub action: u32,
}

impl Edge {
    pub fn new(to: Target) -> Self {
        Self { to, count: 0 }
    }

    pub fn block(&self) -> Option<BlockId> {
        match self.to {
            Target::Block(block) => Some(block),
            _ => None,
        }
    }
}

impl Exit {
    pub fn edges(&self) -> impl Iterator<Item = &Edge> {
        let (first, second, rest): (_, _, &[Edge]) = match self {
            Self::Stop => (None, None, &[]),
            Self::Goto(edge) => (Some(edge), None, &[]),
            Self::Branch {
                taken, not_taken, ..
            } => (Some(taken), Some(not_taken), &[]),
            Self::Indirect { edges, .. } => (None, None, edges),
        };
        first.into_iter().chain(second).chain(rest)
    }

    pub fn edges_mut(&mut self) -> impl Iterator<Item = &mut Edge> {
        let (first, second, rest): (_, _, &mut [Edge]) = match self {
            Self::Stop => (None, None, &mut []),
            Self::Goto(edge) => (Some(edge), None, &mut []),
            Self::Branch {
                taken, not_taken, ..
            } => (Some(taken), Some(not_taken), &mut []),
            Self::Indirect { edges, .. } => (None, None, edges),
        };
        first.into_iter().chain(second).chain(rest)
    }
}

impl Piece {
    /// The old address that a direct call goes to.
    pub fn callee(&self) -> Option<u64> {
        match (self.role, self.fixup?.target) {
            (Role::Call, Target::Code(address)) => Some(address),
            _ => None,
        }
    }
}

impl Block {
    /// One that a pass adds, which stands where `like` does and has nothing in the old body.
    pub fn added(like: &Piece, pieces: Vec<Piece>, exit: Exit, count: u64) -> Self {
        Self {
            origin: like.origin..like.origin,
            pieces,
            exit,
            exit_origin: like.origin,
            exit_row: like.row,
            has_room_for_jump: false,
            count,
        }
    }

    /// The old address of its first instruction that isn't padding.
    pub fn start(&self) -> u64 {
        self.pieces
            .first()
            .map_or(self.exit_origin, |piece| piece.origin)
    }

    /// The old addresses that its direct calls and tail calls go to, with their counts.
    pub fn direct_calls(&self) -> impl Iterator<Item = (u64, u64)> {
        let tail_calls = self.exit.edges().filter_map(|edge| match edge.to {
            Target::Code(callee) => Some((callee, edge.count)),
            _ => None,
        });
        self.pieces
            .iter()
            .filter_map(|piece| Some((piece.callee()?, self.count)))
            .chain(tail_calls)
    }

    /// Without the exit's branches.
    pub fn size(&self) -> u32 {
        self.pieces.iter().map(|piece| piece.size).sum()
    }
}

impl Cfg<'_> {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = BlockId> + use<> {
        (0..self.blocks.len() as u32).map(BlockId)
    }

    /// The blocks that need a copy: all but the lone jumps that nothing leads to any more.
    pub fn live_ids(&self) -> impl Iterator<Item = BlockId> + use<> {
        let mut is_live: Vec<_> = self
            .blocks
            .iter()
            .map(|block| !block.pieces.is_empty())
            .collect();
        let handlers = self
            .exceptions
            .iter()
            .flat_map(|exceptions| &exceptions.handlers)
            .filter_map(|handler| handler.landing_pad);
        let edges = self
            .blocks
            .iter()
            .flat_map(|block| block.exit.edges())
            .map(|edge| edge.to);
        let entries = self
            .tables
            .iter()
            .flat_map(|table| table.entries.iter().map(|&(_, target)| target));
        let listed = self
            .target_sets
            .iter()
            .flatten()
            .chain(&self.trampolines)
            .copied()
            .chain([BlockId::ENTRY])
            .map(Target::Block);
        for target in handlers.chain(edges).chain(entries).chain(listed) {
            if let Target::Block(block) = target {
                is_live[block.index()] = true;
            }
        }
        self.ids().filter(move |id| is_live[id.index()])
    }

    /// Each byte of the old body times its block's count.
    pub fn bytes_run(&self) -> f64 {
        let of_block =
            |block: &Block| block.count as f64 * (block.origin.end - block.origin.start) as f64;
        self.blocks.iter().map(of_block).sum()
    }

    /// Whether the old body has all of the block, even with its entry patched.
    pub fn is_intact(&self, id: BlockId) -> bool {
        let patch = self.entry_patch.clone().unwrap_or_default();
        id != BlockId::ENTRY && !self[id].origin.is_empty() && !patch.contains(&self[id].start())
    }

    /// Finds blocks by their old addresses. Passes that add blocks make it ambiguous.
    pub fn block_finder(&self) -> impl Fn(u64) -> Option<BlockId> + use<> {
        let mut ranges: Vec<_> = self.ids().map(|id| (self[id].origin.clone(), id)).collect();
        ranges.sort_by_key(|(range, _)| range.start);
        move |address| {
            ranges
                .get(ranges.partition_point(|(range, _)| range.end <= address))
                .filter(|(range, _)| range.start <= address)
                .map(|&(_, id)| id)
        }
    }

    /// A piece's bytes, before its fixup is applied.
    pub fn bytes_of<'b>(&'b self, binary: &Binary<'b>, piece: &Piece) -> &'b [u8] {
        match piece.source {
            Source::Input => binary
                .read(piece.origin, piece.size.into())
                .unwrap_or_default(),
            Source::New(offset) => &self.new_code[offset as usize..][..piece.size as usize],
        }
    }

    /// Gives a piece of `snippet` that stands where `like` does, and whose blank is for `target`.
    pub fn add_snippet(&mut self, snippet: &Snippet, target: Target, like: &Piece) -> Piece {
        Piece {
            row: self.lowered_row(like, snippet),
            fixup: snippet.blank.map(|blank| blank.with(target)),
            ..self.add_code(&snippet.bytes, like)
        }
    }

    pub fn add_snippets(
        &mut self,
        snippets: &[Snippet],
        target: Target,
        like: &Piece,
    ) -> Vec<Piece> {
        snippets
            .iter()
            .map(|snippet| self.add_snippet(snippet, target, like))
            .collect()
    }

    /// Stores `bytes`, and gives a piece of them that takes its origin, row and handler from `like`.
    pub fn add_code(&mut self, bytes: &[u8], like: &Piece) -> Piece {
        let source = Source::New(self.new_code.len() as u32);
        self.new_code.extend(bytes);
        Piece {
            size: bytes.len() as u32,
            source,
            role: Role::Plain,
            fixup: None,
            ..*like
        }
    }

    pub fn add_block(&mut self, block: Block) -> BlockId {
        self.blocks.push(block);
        BlockId::new(self.blocks.len() - 1)
    }

    /// A piece of no size at a block's exit, to take an origin and a row from.
    pub fn at_exit(&self, id: BlockId) -> Piece {
        Piece {
            origin: self[id].exit_origin,
            size: 0,
            source: Source::Input,
            role: Role::Plain,
            row: self[id].exit_row,
            handler: self.handler_at(self[id].exit_origin),
            fixup: None,
        }
    }

    /// The row of a snippet that stands where `like` does.
    fn lowered_row(&mut self, like: &Piece, snippet: &Snippet) -> RowId {
        let exceptions = self.exceptions.as_ref().zip(like.handler);
        let has_landing_pad = exceptions.is_some_and(|(exceptions, handler)| {
            exceptions.handlers[handler as usize].landing_pad.is_some()
                && Rule::StackAtLandingPads.is_on()
        });
        let Some(rows) = self.rows.as_mut().filter(|_| snippet.depth != 0) else {
            return like.row;
        };
        let row = rows.lowered(like.row, snippet.depth, has_landing_pad);
        (snippet.link_height).map_or(row, |height| rows.with_link_register_at(row, height.into()))
    }

    /// The handler of the old instruction at `address`. A signal may unwind the stack from any, even a branch.
    pub fn handler_at(&self, address: u64) -> Option<u32> {
        let covered = &self.exceptions.as_ref()?.covered;
        let (code, handler) =
            covered.get(covered.partition_point(|(code, _)| code.end <= address))?;
        code.contains(&address).then_some(*handler)
    }

    /// The blocks where exceptions from `block` land, with repeats.
    pub fn landing_pads(&self, block: &Block) -> impl Iterator<Item = BlockId> {
        let handlers = block.pieces.iter().map(|piece| piece.handler);
        handlers
            .chain([self.handler_at(block.exit_origin)])
            .filter_map(|handler| {
                match self.exceptions.as_ref()?.handlers[handler? as usize].landing_pad? {
                    Target::Block(pad) => Some(pad),
                    _ => None,
                }
            })
    }
}

impl Index<BlockId> for Cfg<'_> {
    type Output = Block;

    fn index(&self, id: BlockId) -> &Block {
        &self.blocks[id.index()]
    }
}

impl IndexMut<BlockId> for Cfg<'_> {
    fn index_mut(&mut self, id: BlockId) -> &mut Block {
        &mut self.blocks[id.index()]
    }
}
