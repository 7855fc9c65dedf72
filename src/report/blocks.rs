//! A function's blocks: where each was and is, its instructions and its jumps.

use std::collections::BTreeMap;

use super::provenance::Tally;
use super::{BlockReport, Code, Destination, Extent, Instruction, Jump, Outcome};
use crate::ir::provenance::CountSource;
use crate::ir::{self, BlockId, Cfg, Edge, Exit, Piece, Role, Source, Target};

/// Where a block is in the output.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub extent: Extent,
    fragment: u32,
    next: Option<BlockId>,
}

impl Outcome<'_, '_> {
    /// Where each of `ids` was in the input. Blocks that passes added come last, and are known by an origin that is
    /// another block's or another function's.
    pub(super) fn old_extents(
        &self,
        cfg: &Cfg,
        ids: impl Iterator<Item = BlockId>,
    ) -> impl Iterator<Item = (BlockId, Option<Extent>)> {
        let ranges: Vec<_> = self.input.program.ranges(cfg.function).collect();
        let mut claimed = BTreeMap::new();
        ids.map(move |id| {
            let origin = &cfg[id].origin;
            let is_original = !origin.is_empty()
                && ranges.iter().any(|range| range.contains(&origin.start))
                && (claimed.range(..origin.end).next_back())
                    .is_none_or(|(_, &end)| end <= origin.start);
            let extent = is_original.then(|| {
                claimed.insert(origin.start, origin.end);
                Extent {
                    address: origin.start,
                    size: origin.end - origin.start,
                }
            });
            (id, extent)
        })
    }

    /// By block.
    pub(super) fn new_places(&self, index: usize) -> Vec<Option<Placed>> {
        let (cfg, plans) = (
            &self.selection.cfgs[index],
            &self.layout.functions[index].fragments,
        );
        let mut places = vec![None; cfg.blocks.len()];
        let fragments = plans.iter().zip(&self.map.functions[index].fragments);
        for (number, (plan, fragment)) in fragments.enumerate() {
            for (position, &id) in plan.blocks.iter().enumerate() {
                let next = plan.blocks.get(position + 1).copied();
                let place = self.emitted[index].places[id.index()];
                places[id.index()] = Some(Placed {
                    extent: Extent {
                        address: fragment.address + u64::from(place.offset),
                        size: place.size.into(),
                    },
                    fragment: number as u32,
                    next,
                });
            }
        }
        places
    }

    pub(super) fn code(&self, index: usize, tally: Tally) -> Code {
        let cfg = &self.selection.cfgs[index];
        let places = self.new_places(index);
        let describe = |(id, old): (BlockId, _)| {
            let (block, place) = (&cfg[id], places[id.index()]);
            let mut instructions = Vec::new();
            for piece in &block.pieces {
                let code = self.code_of(cfg, piece);
                let lines = self
                    .input
                    .program
                    .arch
                    .disassemble(&code, piece.origin)
                    .into_iter();
                instructions.extend(lines.map(|line| Instruction {
                    address: match piece.source {
                        Source::Input => line.address,
                        Source::New(_) => piece.origin,
                    },
                    text: line.text,
                    symbol: line.target.and_then(|target| self.symbol_at(target)),
                    line: None,
                }));
            }
            // A lone jump that the copy goes past has given its count to the branches that led to it.
            let has_count = place.is_some() || !block.pieces.is_empty();
            let jump_source = tally.source.filter(|_| has_count);
            BlockReport {
                count: block.count,
                count_source: self.block_source(cfg, tally, id).filter(|_| has_count),
                old,
                new: place.map(|place| place.extent),
                fragment: place.map(|place| place.fragment),
                instructions,
                jumps: self.jumps(cfg, block, place, jump_source),
            }
        };
        let blocks: Vec<_> = self.old_extents(cfg, cfg.ids()).map(describe).collect();
        let plans = &self.layout.functions[index].fragments;
        Code {
            old_order: (0..blocks.len() as u32)
                .filter(|&number| blocks[number as usize].old.is_some())
                .collect(),
            new_order: (plans.iter().flat_map(|plan| &plan.blocks))
                .map(|id| id.0)
                .collect(),
            blocks,
            lines: Vec::new(),
        }
    }

    /// The piece's bytes as they would be at its origin, so that every address in a listing is one of the input's.
    fn code_of(&self, cfg: &Cfg, piece: &Piece) -> Vec<u8> {
        let mut code = cfg.bytes_of(self.input.program.binary, piece).to_vec();
        let may_differ = piece.source != Source::Input || piece.role == Role::Call;
        let mut fill_in = || {
            let fixup = piece.fixup.filter(|_| may_differ)?;
            let offset = code.len().checked_sub(fixup.from_end.into())?;
            let target = old_address(cfg, fixup.target)?;
            fixup
                .field
                .write(&mut code[offset..], piece.origin + offset as u64, target)
        };
        fill_in();
        code
    }

    /// The function that is entered at `address`, or that a linkage table's stub or slot there leads to.
    fn symbol_at(&self, address: u64) -> Option<String> {
        let (program, names) = (self.input.program, &self.input.names);
        let slot = program.imports.slot_of_stub(address).unwrap_or(address);
        match program.imports.symbol_of_slot(slot) {
            Some(symbol) => Some(String::from_utf8_lossy(symbol.name()).into_owned()),
            None => Some(names.name(program.function_entered_at(address)?).into()),
        }
    }

    fn jumps(
        &self,
        cfg: &Cfg,
        block: &ir::Block,
        place: Option<Placed>,
        count_source: Option<CountSource>,
    ) -> Vec<Jump> {
        let (arch, next) = (self.input.program.arch, place.and_then(|place| place.next));
        let (always, when) = (arch.mnemonic(None), |condition| {
            arch.mnemonic(Some(condition))
        });
        let falls = |edge: &Edge| next.is_some() && edge.block() == next;
        let jump = |edge: &Edge, before, after| Jump {
            to: match edge.block() {
                Some(to) => Destination::Block(to.0),
                None => {
                    let address = old_address(cfg, edge.to).unwrap_or_default();
                    let name = self.symbol_at(address);
                    Destination::Elsewhere(name.unwrap_or_else(|| format!("{address:#x}")))
                }
            },
            count: edge.count,
            count_source,
            before,
            after: if place.is_some() { after } else { before },
            is_unconditional: Some(always) == if place.is_some() { after } else { before },
        };
        match &block.exit {
            Exit::Stop => Vec::new(),
            Exit::Goto(edge) => {
                let was_next = |to: BlockId| cfg[to].origin.start == block.origin.end;
                let before = (!edge.block().is_some_and(was_next)).then_some(always);
                vec![jump(edge, before, (!falls(edge)).then_some(always))]
            }
            Exit::Branch {
                condition,
                taken,
                not_taken,
            } => {
                let is_inverted =
                    !falls(not_taken) && (falls(taken) || not_taken.count > taken.count);
                let last = |edge| (!falls(edge)).then_some(always);
                let (first, second) = match is_inverted {
                    true => (last(taken), Some(when(condition.inverse()))),
                    false => (Some(when(*condition)), last(not_taken)),
                };
                vec![
                    jump(taken, Some(when(*condition)), first),
                    jump(not_taken, None, second),
                ]
            }
            Exit::Indirect { edges, .. } => edges
                .iter()
                .map(|edge| jump(edge, Some(Jump::INDIRECT), Some(Jump::INDIRECT)))
                .collect(),
        }
    }
}

impl Jump {
    /// In place of a mnemonic, where the block's last instruction is an indirect jump.
    const INDIRECT: &str = "indirect";
}

fn old_address(cfg: &Cfg, target: Target) -> Option<u64> {
    match target {
        Target::Block(block) => Some(cfg[block].start()),
        Target::Code(address) | Target::Value(address) | Target::Old(address) => Some(address),
        Target::Table(number) => {
            let table = &cfg.tables[number as usize];
            Some(table.address.wrapping_sub(table.register_value))
        }
        _ => None,
    }
}
