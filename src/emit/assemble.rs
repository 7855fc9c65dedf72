//! Turns one function's blocks into bytes, unwind instructions and call sites that don't yet have addresses.

use std::ops::Range;

use super::padding::Heat;
use super::phases::PhaseRuns;
use super::relax::{Place, Relaxed, StandsFor, relax};
use crate::base::rules::Rule;
use crate::elf::Binary;
use crate::ir::Field;
use crate::ir::FunctionId;
use crate::ir::address_map::{MappedFunction, Span, Temperature};
use crate::ir::{BlockId, Cfg, Handler, Piece, Source, Table, Target};
use crate::lift::Program;
use crate::order::FragmentPlan;
use crate::unwind::{Actions, FrameProgram, Personality, RowWriter};

/// All that linking needs of a function, so that its graph can be dropped.
pub struct Object<'a> {
    pub function: FunctionId,
    pub fragments: Vec<Fragment>,
    /// By block.
    pub places: Vec<Place>,
    pub(super) tables: Vec<Table>,
    pub(super) personality: Option<Personality>,
    pub(super) actions: Option<Actions<'a>>,
    pub(super) entry_patch: Option<Range<u64>>,
    /// Where the old body gets a jump to the copy of a block, ascending.
    pub(super) trampolines: Vec<(u64, BlockId)>,
    pub(super) phase_runs: Vec<PhaseRuns>,
    pub(super) needs_old_address: bool,
    pub(super) is_far: bool,
    /// The index of the object whose code serves this one too.
    pub(super) shares_copy_of: Option<u32>,
}

pub struct Fragment {
    pub temperature: Temperature,
    pub(super) code: Vec<u8>,
    pub(super) fixups: Vec<PlacedFixup>,
    pub(super) frame_program: Option<FrameProgram>,
    pub(super) call_sites: Vec<(Range<u32>, Handler)>,
    /// The end of the last piece that no call site may cover.
    uncovered_end: u32,
    pub(super) spans: Vec<Span>,
    /// Whether it holds padding, which assumes that it starts a cache line.
    pub(super) is_padded: bool,
    pub(super) heat: Vec<Heat>,
}

#[derive(Clone)]
pub(super) struct PlacedFixup {
    pub offset: u32,
    pub field: Field,
    pub target: Target,
}

/// `model` is `cfg`, or the graph whose copy it shares, and decides the branches. A byte of padding must save
/// `price` fetches of a cache line.
pub fn assemble<'a>(
    program: &Program,
    cfg: &Cfg<'a>,
    model: &Cfg,
    plans: &[FragmentPlan],
    price: f32,
) -> Object<'a> {
    debug_assert!(plans.iter().all(|plan| !plan.blocks.is_empty()));
    debug_assert_eq!(cfg.blocks.len(), model.blocks.len());
    let relaxed = relax(program.arch, model, plans, price);
    let fragments: Vec<_> = plans
        .iter()
        .map(|plan| assemble_fragment(program, cfg, plan, &relaxed))
        .collect();
    Object {
        function: cfg.function,
        tables: used_tables(cfg, &fragments),
        fragments,
        places: relaxed.places,
        personality: cfg.personality,
        actions: cfg
            .exceptions
            .as_ref()
            .map(|exceptions| exceptions.actions.clone()),
        entry_patch: cfg.entry_patch.clone(),
        trampolines: Vec::new(),
        phase_runs: Vec::new(),
        needs_old_address: cfg.needs_old_address || cfg.is_far,
        is_far: cfg.is_far,
        shares_copy_of: cfg.shares_copy_of,
    }
}

impl Object<'_> {
    /// By fragment.
    pub(super) fn take_spans(&mut self) -> Vec<Vec<Span>> {
        let fragments = self.fragments.iter_mut();
        fragments.map(|it| std::mem::take(&mut it.spans)).collect()
    }

    /// Its blocks' places in the fragments of `mapped`, to which linking may have added a lead.
    pub fn into_places(mut self, mapped: &MappedFunction) -> Vec<Place> {
        let fragments = self.fragments.iter().zip(&mapped.fragments);
        let leads: Vec<_> = fragments
            .map(|(own, whole)| whole.size() as u32 - own.size())
            .collect();
        for place in &mut self.places {
            place.offset += leads.get(place.fragment as usize).unwrap_or(&0);
        }
        self.places
    }

    /// Has the old body jump to those of `blocks` that have a copy.
    pub fn with_trampolines(
        mut self,
        cfg: &Cfg,
        blocks: impl IntoIterator<Item = BlockId>,
    ) -> Self {
        let has_copy = |id: &BlockId| self.places[id.index()].fragment != Place::OLD_BODY;
        let trampolines = blocks.into_iter().filter(has_copy);
        self.trampolines = trampolines.map(|id| (cfg[id].start(), id)).collect();
        self.trampolines.sort_unstable();
        self.trampolines.dedup();
        self
    }
}

/// A table that only the old body reads keeps its number, but has no entries.
fn used_tables(cfg: &Cfg, fragments: &[Fragment]) -> Vec<Table> {
    let emptied = |table: &Table| Table {
        entries: Vec::new(),
        alignment: 1,
        leftovers: Default::default(),
        ..*table
    };
    let mut tables: Vec<_> = cfg.tables.iter().map(emptied).collect();
    for fixup in fragments.iter().flat_map(|fragment| &fragment.fixups) {
        if let Target::Table(number) = fixup.target
            && tables[number as usize].entries.is_empty()
        {
            tables[number as usize] = cfg.tables[number as usize].clone();
        }
    }
    tables
}

fn assemble_fragment(
    program: &Program,
    cfg: &Cfg,
    plan: &FragmentPlan,
    relaxed: &Relaxed,
) -> Fragment {
    let (binary, arch) = (program.binary, program.arch);
    let size = plan.blocks.last().map_or(0, |&last| {
        relaxed.places[last.index()].offset + relaxed.room(last)
    });
    let mut fragment = Fragment {
        temperature: plan.temperature,
        code: Vec::with_capacity(size as usize),
        fixups: Vec::with_capacity(plan.blocks.len()),
        frame_program: None,
        call_sites: Vec::new(),
        uncovered_end: 0,
        is_padded: false,
        heat: if cfg[plan.blocks[0]].count == 0 {
            Vec::new()
        } else {
            relaxed.heat(cfg, &plan.blocks)
        },
        spans: Vec::with_capacity(plan.blocks.len()),
    };
    let mut rows = cfg.rows.as_ref().map(RowWriter::new);
    let mut set_row = |offset, row| rows.iter_mut().for_each(|rows| rows.set(offset, row));
    for (position, &id) in plan.blocks.iter().enumerate() {
        let block = &cfg[id];
        let next = plan.blocks.get(position + 1);
        let keeps_branch = next.is_some_and(|&next| keeps_its_branch(cfg, relaxed, id, next));
        fragment.pad_to(relaxed.places[id.index()].offset, arch.trap_byte());
        for piece in &block.pieces {
            set_row(fragment.size(), piece.row);
            fragment.add_piece(binary, cfg, piece);
        }
        let exits = relaxed.branches[id.index()]
            .iter()
            .map(|&branch| (branch, block.exit_origin, block.exit_row));
        let veneers = relaxed.veneers(id).map(|veneer| {
            let (origin, row) = match veneer.stands_for {
                StandsFor::Start(id) => (cfg[id].pieces[0].origin, cfg[id].pieces[0].row),
                StandsFor::Exit(id) => (cfg[id].exit_origin, cfg[id].exit_row),
            };
            (veneer.jump(arch), origin, row)
        });
        for (branch, origin, row) in exits.chain(veneers) {
            set_row(fragment.size(), row);
            let end = fragment.size() + branch.size;
            let handler = cfg
                .handler_at(origin)
                .filter(|_| !Rule::BranchHandlers.is_off());
            fragment.add_call_site(cfg, fragment.size()..end, handler);
            let displacement =
                match relaxed.near_offset(&branch, relaxed.places[id.index()].fragment) {
                    Some(offset) => offset.wrapping_sub(end) as i32,
                    None => {
                        let blank = branch.field.unwrap_or_else(|| arch.far_field());
                        fragment.fixups.push(PlacedFixup {
                            offset: end - u32::from(blank.from_end),
                            field: blank.field,
                            target: branch.target,
                        });
                        0
                    }
                };
            arch.put_branch(
                &mut fragment.code,
                branch.condition,
                branch.is_long,
                displacement,
            );
            let copied = u32::from(keeps_branch) * branch.size;
            fragment.add_span(Span {
                origin,
                copied,
                made: branch.size - copied,
            });
        }
    }
    debug_assert_eq!(fragment.size(), size, "relaxing and assembling agree");
    fragment.frame_program = rows.map(RowWriter::into_program);
    fragment
}

/// Whether the block ends as it did, with a conditional branch of the same size, and falls into `next` as it did. The
/// address map can then count that branch as copied, which saves it a span.
fn keeps_its_branch(cfg: &Cfg, relaxed: &Relaxed, id: BlockId, next: BlockId) -> bool {
    let (block, [branch]) = (&cfg[id], &relaxed.branches[id.index()][..]) else {
        return false;
    };
    let end = block.exit_origin + u64::from(branch.size);
    branch.condition.is_some()
        && (block.pieces.last()).is_none_or(|last| last.origin < block.exit_origin)
        && (block.origin.end, cfg[next].start()) == (end, end)
}

impl Fragment {
    pub fn size(&self) -> u32 {
        self.code.len() as u32
    }

    fn pad_to(&mut self, offset: u32, trap: u8) {
        let padding = offset - self.size();
        if let Some(last) = self.spans.last_mut().filter(|_| padding != 0) {
            last.made += padding;
            self.code.resize(offset as usize, trap);
            self.is_padded = true;
        }
    }

    fn add_piece(&mut self, binary: &Binary, cfg: &Cfg, piece: &Piece) {
        let start = self.size();
        self.code.extend_from_slice(cfg.bytes_of(binary, piece));
        let copied = if piece.source == Source::Input {
            piece.size
        } else {
            0
        };
        self.add_span(Span {
            origin: piece.origin,
            copied,
            made: piece.size - copied,
        });
        let end = self.size();
        if let Some(fixup) = piece.fixup {
            self.fixups.push(PlacedFixup {
                offset: end - u32::from(fixup.from_end),
                field: fixup.field,
                target: fixup.target,
            });
        }
        self.add_call_site(cfg, start..end, piece.handler);
    }

    /// Padding never runs, so one call site may run on over it.
    fn add_call_site(&mut self, cfg: &Cfg, code: Range<u32>, handler: Option<u32>) {
        let Some(exceptions) = &cfg.exceptions else {
            return;
        };
        let handler = handler.map(|handler| exceptions.handlers[handler as usize]);
        match (self.call_sites.last_mut(), handler) {
            (Some((last, known)), Some(handler))
                if *known == handler && last.end >= self.uncovered_end =>
            {
                last.end = code.end
            }
            (_, Some(handler)) => self.call_sites.push((code, handler)),
            (_, None) => self.uncovered_end = code.end,
        }
    }

    fn add_span(&mut self, span: Span) {
        match self.spans.last_mut() {
            Some(last)
                if last.copied_range().end == span.origin
                    && (last.made == 0 || span.copied == 0) =>
            {
                last.copied += span.copied;
                last.made += span.made;
            }
            _ => self.spans.push(span),
        }
    }
}
