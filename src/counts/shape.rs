//! What a profile remembers of a function's code, so that it can be applied to another build.

use std::ops::Range;

use smallvec::SmallVec;

use crate::base::bytes::{Append, Cursor};
use crate::ir::{Cfg, Edge, Exit};
use crate::lift::{Names, Program};

/// More successors than this say nothing more about a block, and an interpreter would have their number squared.
const SUCCESSOR_LIMIT: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// As BOLT would write it; empty if the function has no symbol.
    pub name: Vec<u8>,
    /// The entry first. There is at least one.
    pub blocks: Vec<ShapeBlock>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ShapeBlock {
    /// With the padding before it.
    pub code: Range<u64>,
    pub padding: u32,
    pub last_size: u8,
    pub strict_hash: u32,
    pub loose_hash: u16,
    pub successors: SmallVec<[u32; 2]>,
}

impl ShapeBlock {
    pub fn start(&self) -> u64 {
        self.code.start + u64::from(self.padding)
    }

    pub fn last_instruction(&self) -> u64 {
        self.code.end - u64::from(self.last_size)
    }
}

impl Shape {
    pub fn of(program: &Program, cfg: &Cfg, names: &Names) -> Self {
        let blocks = cfg.blocks.iter().map(|block| {
            let print = program.arch.fingerprint(
                program
                    .binary
                    .read(block.start(), block.origin.end - block.start())
                    .unwrap_or_default(),
            );
            let successors = match block.exit {
                Exit::Indirect {
                    targets: Some(set), ..
                } => cfg.target_sets[set as usize]
                    .iter()
                    .take(SUCCESSOR_LIMIT)
                    .map(|to| to.0)
                    .collect(),
                _ => block
                    .exit
                    .edges()
                    .filter_map(Edge::block)
                    .map(|to| to.0)
                    .collect(),
            };
            let padding = (block.start() - block.origin.start) as u32;
            ShapeBlock {
                code: block.origin.clone(),
                padding,
                last_size: print.last_size,
                strict_hash: print.strict,
                loose_hash: print.loose,
                successors,
            }
        });
        let name = names
            .symbol(cfg.function)
            .map(|_| names.bolt_name(program.entry(cfg.function)));
        Self {
            name: name.unwrap_or_default(),
            blocks: blocks.collect(),
        }
    }

    pub fn entry(&self) -> u64 {
        self.blocks[0].code.start
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_counted_bytes(&self.name);
        out.put_uleb(self.blocks.len() as u64);
        let mut previous = 0;
        for (index, block) in self.blocks.iter().enumerate() {
            out.put_sleb(block.code.start.wrapping_sub(previous) as i64);
            out.put_uleb(block.padding.into());
            out.put_uleb(block.code.end - block.start());
            out.push(block.last_size);
            out.put_u32(block.strict_hash);
            out.extend(block.loose_hash.to_le_bytes());
            out.put_uleb(block.successors.len() as u64);
            block
                .successors
                .iter()
                .for_each(|&to| out.put_sleb(i64::from(to) - index as i64));
            previous = block.code.end;
        }
    }

    pub fn decode(cursor: &mut Cursor) -> Option<Self> {
        let name = cursor.counted_bytes()?.to_vec();
        let (mut previous, mut index) = (0, 0);
        let blocks = cursor.list(|cursor| {
            let (start, padding, size) = (
                cursor.address_from(previous)?,
                cursor.uleb32()?,
                cursor.uleb32()?,
            );
            let (last_size, strict_hash, loose_hash) = (
                cursor.u8().filter(|&last| u32::from(last) <= size)?,
                cursor.u32()?,
                cursor.u16()?,
            );
            let successors = (0..cursor.uleb()?)
                .map(|_| u32::try_from(cursor.sleb()?.checked_add(index)?).ok())
                .collect::<Option<_>>()?;
            (previous, index) = (start + u64::from(padding) + u64::from(size), index + 1);
            Some(ShapeBlock {
                code: start..previous,
                padding,
                last_size,
                strict_hash,
                loose_hash,
                successors,
            })
        })?;
        (!blocks.is_empty()).then_some(Self { name, blocks })
    }
}

/// Finds a shape and its block by an address in it.
pub struct ShapeIndex(Vec<(Range<u64>, usize, usize)>);

impl ShapeIndex {
    pub fn new(shapes: &[Shape]) -> Self {
        let blocks_of = |(function, shape): (usize, &Shape)| {
            shape
                .blocks
                .iter()
                .enumerate()
                .map(move |(index, block)| (block.code.clone(), function, index))
                .collect::<Vec<_>>()
        };
        let mut blocks: Vec<_> = shapes.iter().enumerate().flat_map(blocks_of).collect();
        blocks.sort_by_key(|(code, ..)| code.start);
        Self(blocks)
    }

    pub fn find(&self, address: u64) -> Option<(usize, usize)> {
        let (code, function, block) =
            self.0[..self.0.partition_point(|(code, ..)| code.start <= address)].last()?;
        code.contains(&address).then_some((*function, *block))
    }
}
