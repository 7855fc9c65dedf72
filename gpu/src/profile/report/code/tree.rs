//! Counts a function's samples by block, and by the loops and branches that hold the blocks.

use std::cmp::Reverse;

use rbolt_passes::structurize::{Statement, StatementKind, Test};
use serde::Serialize;

use crate::code::amdgpu::Cfg;
use crate::profile::report::samples::Tally;

/// The hot blocks hold this share of their function's samples.
pub const HOT_PERCENT: u64 = 90;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Heat {
    Hot,
    Warm,
    /// Never sampled.
    Cold,
}

/// A statement of the structured tree. The list is in preorder.
#[derive(Serialize)]
pub struct Node {
    /// `block`, `loop`, `if`, `else`, or `other`.
    pub kind: &'static str,
    pub text: String,
    pub depth: u32,
    /// A block's first address, or that of a loop's header or of the block that branches.
    pub address: Option<u64>,
    /// Of all the code inside, as are `bytes` and `samples`.
    pub blocks: u64,
    pub bytes: u64,
    pub samples: Tally,
    /// Only a block has one.
    pub heat: Option<Heat>,
}

/// Blocks with equal counts get the same heat.
fn heats(tallies: &[Tally]) -> impl Iterator<Item = Heat> {
    let mut counts: Vec<u64> = tallies.iter().map(|tally| tally.total).collect();
    counts.sort_by_key(|&count| Reverse(count));
    let (total, mut covered) = (counts.iter().sum::<u64>(), 0);
    let least_hot = counts.into_iter().find(|count| {
        covered += count;
        covered * 100 >= total * HOT_PERCENT
    });
    tallies.iter().map(move |tally| match tally.total {
        0 => Heat::Cold,
        count if Some(count) >= least_hot => Heat::Hot,
        _ => Heat::Warm,
    })
}

/// `tallies` is indexed by block.
pub fn nodes(cfg: &Cfg, statements: &[Statement], tallies: &[Tally]) -> Vec<Node> {
    let heats: Vec<Heat> = heats(tallies).collect();
    let mut nodes: Vec<Node> = statements
        .iter()
        .map(|statement| describe(cfg, statement))
        .collect();
    for (position, statement) in statements.iter().enumerate().rev() {
        let node = &mut nodes[position];
        if let StatementKind::Block(block) = statement.kind {
            let addresses = &cfg.blocks[block].addresses;
            (node.blocks, node.bytes) = (1, addresses.end - addresses.start);
            (node.samples, node.heat) = (tallies[block], Some(heats[block]));
        }
        let (blocks, bytes, samples) = (node.blocks, node.bytes, node.samples);
        if let Some(parent) = statement.parent {
            nodes[parent].blocks += blocks;
            nodes[parent].bytes += bytes;
            nodes[parent].samples += samples;
        }
    }
    nodes
}

fn describe(cfg: &Cfg, statement: &Statement) -> Node {
    let other = |text: &str| ("other", text.to_owned(), None);
    let (kind, text, block) = match statement.kind {
        StatementKind::Block(block) => ("block", "block".to_owned(), Some(block)),
        StatementKind::Loop {
            header: Some(header),
        } => ("loop", "loop".to_owned(), Some(header)),
        StatementKind::If(Test::Branch { block, edge }) => {
            let test = cfg.blocks[block]
                .condition
                .map_or("taken", |condition| condition.text(edge));
            ("if", format!("if {test}"), Some(block))
        }
        StatementKind::If(Test::SelectorBelow(value)) => {
            ("if", format!("if selector < {value}"), None)
        }
        StatementKind::If(Test::SelectorAtLeast(value)) => {
            ("if", format!("if selector >= {value}"), None)
        }
        StatementKind::Else => ("else", "else".to_owned(), None),
        StatementKind::Select(value) => other(&format!("selector = {value}")),
        StatementKind::Loop { header: None } | StatementKind::Scope => other("once"),
        StatementKind::Switch(_) => other("switch"),
        StatementKind::Case(_) => other("case"),
        StatementKind::Fallthrough => other("fall through"),
        StatementKind::Leave => other("leave"),
        StatementKind::Continuing => other("continuing"),
        StatementKind::Break => other("break"),
        StatementKind::Continue => other("continue"),
        StatementKind::Return => other("return"),
    };
    Node {
        kind,
        text,
        depth: statement.depth,
        address: block.map(|block| cfg.blocks[block].addresses.start),
        blocks: 0,
        bytes: 0,
        samples: Tally::default(),
        heat: None,
    }
}
