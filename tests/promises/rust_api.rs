//! A program that uses every public item as the first release had it. Add to it, and change nothing.

use std::error::Error as StdError;
use std::fmt::{Debug, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use rbolt::structurize::{self, Construct, Edge, Module, Node, NodeKind};
use rbolt::{Error, ErrorKind, Options, Report, SplitStrategy, Verified};

use crate::released_files;

/// Fails to compile unless each type has these traits.
macro_rules! implement {
    ($bounds:tt: $($type:ty),+) => { $(implement!(@ $bounds $type);)+ };
    (@ ($($bound:tt)+) $type:ty) => {
        const _: fn() = || {
            fn check<T: $($bound)+>() {}
            check::<$type>();
        };
    };
}

implement!((Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static):
    Error, ErrorKind, Options, Report, SplitStrategy, Verified,
    Construct, Edge, Module, Node, NodeKind, structurize::Error, structurize::Options);
implement!((StdError): Error, structurize::Error);
implement!((Display): Report, Verified);
implement!((Clone + Default): Options, SplitStrategy, structurize::Options);
implement!((Clone): Module, structurize::Error);
implement!((Clone + Eq): Node);
implement!((Copy + Eq): ErrorKind, SplitStrategy, Construct, Edge, NodeKind);
implement!((serde::Serialize): Report, SplitStrategy);
implement!((clap::ValueEnum): SplitStrategy);

const _: fn(&Path, &Path, &Options) -> Result<Report, Error> = rbolt::optimize;
const _: fn(&Path, &Path) -> Result<Verified, Error> = rbolt::verify;
const _: fn(&Error) -> ErrorKind = Error::kind;
const _: fn(&Report) -> &[String] = Report::warnings;
const _: fn(&[u32], &structurize::Options) -> Result<Module, structurize::Error> =
    structurize::spirv;
const _: fn(Module) -> (Vec<u32>, Vec<String>) = |module| (module.words, module.warnings);
const _: [SplitStrategy; 3] = [
    SplitStrategy::CdSplit,
    SplitStrategy::Profile2,
    SplitStrategy::None,
];
const _: [ErrorKind; 6] = [
    ErrorKind::Io,
    ErrorKind::Malformed,
    ErrorKind::Unsupported,
    ErrorKind::Profile,
    ErrorKind::Verification,
    ErrorKind::Options,
];

#[test]
fn a_program_is_optimized_and_verified() {
    let folder = released_files();
    let (input, output) = (folder.path("app"), folder.path("out"));
    let mut options = Options::default();
    assert_eq!(
        rbolt::optimize(&input, &output, &options)
            .unwrap_err()
            .kind(),
        ErrorKind::Options
    );
    options.profiles = vec![folder.path("profile")];
    options.sampled_binaries = Vec::<PathBuf>::new();
    options.shuffle = None::<u64>;
    options.split_strategy = SplitStrategy::Profile2;
    options.skip_functions = vec![String::from("skipped")];
    (options.hugify, options.skip_verification) = (true, true);
    let mut json = Vec::new();
    let written: std::io::Result<()> = rbolt::optimize(&input, &output, &options)
        .unwrap()
        .write_json(&mut json);
    assert!(written.is_ok());
    let report: serde_json::Value = serde_json::from_slice(&json).unwrap();
    assert_eq!(report["left_alone"][0]["name"], "skipped");
    assert!(rbolt::verify(&input, &output).is_ok());
}

#[test]
fn a_graph_is_structured() {
    let mut options = structurize::Options::default();
    (options.max_depth, options.convergent) = (9u32, vec![3u32]);
    let nodes: Vec<Node> =
        structurize::graph(&[vec![1, 2], vec![2], vec![1, 3], vec![]], &options).unwrap();
    let (mut blocks, mut named) = (Vec::<u32>::new(), Vec::<u32>::new());
    // These matches have no wildcard, so that a new variant breaks them as it would a user's.
    for node in &nodes {
        match node.kind {
            NodeKind::Block(block) => blocks.push(block),
            NodeKind::Guard(bound) => assert_ne!(bound, 0u32),
            NodeKind::Jump | NodeKind::Unreachable => {}
        }
        match node.construct {
            Some(Construct::Selection { merge } | Construct::Switch { merge }) => named.push(merge),
            Some(Construct::Loop { merge, continuing }) => named.extend([merge, continuing]),
            None => {}
        }
        let edges: &Vec<Edge> = &node.edges;
        let _: Vec<Option<u32>> = edges.iter().map(|edge| edge.selector).collect();
        named.extend(edges.iter().map(|edge| edge.target));
    }
    blocks.sort_unstable();
    assert_eq!(blocks, [0, 1, 2, 3]);
    assert!(named.iter().all(|&node| (node as usize) < nodes.len()));
}

#[test]
fn machine_code_is_structured() {
    use structurize::{Block, Condition, Shader, Statement, StatementKind};
    implement!((Clone + Debug + Send + Sync): Shader);
    implement!((Clone + Eq): Block);
    implement!((Copy + Eq): Condition, Statement, StatementKind);
    // s_cbranch_scc0 1; v_mov_b32 v0, 0; s_endpgm
    let code = [0xbf84_0001u32, 0x7e00_0280, 0xbf81_0000]
        .map(u32::to_le_bytes)
        .concat();
    let shader: Shader = structurize::amdgpu(&code, "gfx1030", &Default::default()).unwrap();
    let (block, _): (&Block, &Vec<Node>) = (&shader.blocks[0], &shader.nodes);
    assert_eq!(
        (block.bytes.clone(), &block.successors[..], block.condition),
        (0..4usize, &[2u32, 1][..], Some(Condition::SccClear))
    );
    assert_eq!(
        shader.tree[1].kind,
        StatementKind::If {
            block: 0,
            holds: false
        }
    );
    assert_eq!(shader.tree[2].parent, Some(1usize));
}
