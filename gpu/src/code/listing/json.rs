//! The JSON form of a function. docs/structurize.md describes the fields.

use rbolt_passes::graph::{BlockId, Graph};
use rbolt_passes::structurize::{self as passes, Construct, NodeKind, StatementKind, Test};
use serde::Serialize;

use super::tree::keyword;
use super::{Listing, Source, Statistics};

pub const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
    statistics: Statistics,
    blocks: Vec<Block>,
    nodes: Vec<Node>,
    tree: Vec<Statement>,
}

#[derive(Serialize)]
struct Block {
    name: String,
    successors: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<String>,
    #[serde(flatten)]
    code: Option<Code>,
}

#[derive(Serialize)]
struct Code {
    address: u64,
    size: u64,
    instructions: u32,
    calls: Vec<Option<u64>>,
}

#[derive(Serialize)]
struct Node {
    #[serde(flatten)]
    kind: Kind,
    #[serde(flatten)]
    header: Option<Header>,
    edges: Vec<Edge>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Kind {
    Block { block: u32 },
    Jump,
    Guard { below: u32 },
    Unreachable,
}

#[derive(Serialize)]
#[serde(tag = "construct", rename_all = "snake_case")]
enum Header {
    Selection { merge: u32 },
    Switch { merge: u32 },
    Loop { merge: u32, r#continue: u32 },
}

#[derive(Serialize)]
struct Edge {
    target: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    selector: Option<u32>,
}

#[derive(Serialize)]
struct Statement {
    kind: &'static str,
    parent: Option<usize>,
    #[serde(flatten)]
    detail: Option<Detail>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Detail {
    Block {
        block: u32,
    },
    Branch {
        condition: String,
        block: u32,
        edge: usize,
    },
    Guard {
        condition: String,
    },
    Case {
        edges: Vec<usize>,
    },
    Select {
        selector: u32,
    },
}

impl Listing<'_> {
    pub fn json(&self) -> String {
        let statements = self.structured.statements().into_iter();
        let function = Function {
            name: self.name,
            target: match self.source {
                Source::Amdgpu(object, _) => Some(object.target.to_string()),
                _ => None,
            },
            statistics: self.statistics(),
            blocks: self.graph.blocks().map(|it| self.json_block(it)).collect(),
            nodes: self.structured.structure.nodes.iter().map(node).collect(),
            tree: statements.map(|it| self.json_statement(it)).collect(),
        };
        serde_json::to_string(&function).expect("it has only strings, numbers and lists")
    }

    fn json_block(&self, block: BlockId) -> Block {
        let degree = self.graph[block].len();
        let edges = (0..degree).filter(|_| degree > 1);
        Block {
            name: self.block_name(block),
            successors: self.graph.successors(block).map(|it| it.0).collect(),
            conditions: edges.map(|edge| self.condition(block, edge)).collect(),
            code: match self.source {
                Source::Amdgpu(_, cfg) => Some(Code {
                    address: cfg.blocks[block].addresses.start,
                    size: cfg.blocks[block].addresses.end - cfg.blocks[block].addresses.start,
                    instructions: cfg.blocks[block].instruction_count,
                    calls: cfg.calls_in(block).map(|call| call.target).collect(),
                }),
                _ => None,
            },
        }
    }

    fn json_statement(&self, statement: passes::Statement) -> Statement {
        Statement {
            kind: keyword(&statement.kind),
            parent: statement.parent,
            detail: match statement.kind {
                StatementKind::Block(BlockId(block)) | StatementKind::Switch(BlockId(block)) => {
                    Some(Detail::Block { block })
                }
                StatementKind::If(test @ Test::Branch { block, edge }) => Some(Detail::Branch {
                    condition: self.test(test),
                    block: block.0,
                    edge,
                }),
                StatementKind::If(test) => Some(Detail::Guard {
                    condition: self.test(test),
                }),
                StatementKind::Case(edges) => Some(Detail::Case { edges }),
                StatementKind::Select(selector) => Some(Detail::Select { selector }),
                _ => None,
            },
        }
    }
}

fn node(node: &passes::Node) -> Node {
    let edge = |edge: &passes::Edge| Edge {
        target: edge.target.0,
        selector: edge.selector,
    };
    Node {
        kind: match node.kind {
            NodeKind::Block(BlockId(block)) => Kind::Block { block },
            NodeKind::Jump => Kind::Jump,
            NodeKind::Guard(below) => Kind::Guard { below },
            NodeKind::Unreachable => Kind::Unreachable,
        },
        header: node.construct.map(|construct| match construct {
            Construct::Selection { merge } => Header::Selection { merge: merge.0 },
            Construct::Switch { merge } => Header::Switch { merge: merge.0 },
            Construct::Loop { merge, continuing } => Header::Loop {
                merge: merge.0,
                r#continue: continuing.0,
            },
        }),
        edges: node.edges.iter().map(edge).collect(),
    }
}
