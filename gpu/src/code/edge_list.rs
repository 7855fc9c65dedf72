//! The `.cfg` form: on each line a block's number and then its successors'. `#` starts a comment.

use anyhow::{Context, Result, bail, ensure};
use rbolt_passes::graph::{Adjacency, BlockId};

pub struct EdgeList {
    pub graph: Adjacency,
    /// What the file calls each block, in ascending order. There may be gaps.
    pub numbers: Vec<u64>,
}

pub fn parse(bytes: &[u8]) -> Result<EdgeList> {
    let text = decode(bytes)?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut numbers = Vec::new();
    // Each block's number, its line, and where its successors are in `numbers`.
    let mut blocks = Vec::new();
    for (line, content) in (1usize..).zip(text.split(['\n', '\r'])) {
        let content = content
            .split_once('#')
            .map_or(content, |(before, _)| before);
        let start = numbers.len();
        for word in content.split_whitespace() {
            let shown = || word.chars().take(40).collect::<String>();
            let problem = || format!("line {line}: `{}` is not a block's number", shown());
            numbers.push(word.parse::<u64>().ok().with_context(problem)?);
        }
        blocks.extend(
            numbers
                .get(start)
                .map(|&it| (it, line, start + 1..numbers.len())),
        );
    }
    blocks.sort_unstable_by_key(|&(number, line, _)| (number, line));
    ensure!(!blocks.is_empty(), "it lists no block");
    ensure!(blocks[0].0 == 0, "it has no line for block 0, the entry");
    if let Some([first, second]) = blocks.array_windows().find(|[one, other]| one.0 == other.0) {
        bail!(
            "line {}: block {} is on line {} already; put all of a block's successors on one line",
            second.1,
            second.0,
            first.1
        );
    }

    let defined: Vec<u64> = blocks.iter().map(|&(number, ..)| number).collect();
    let (mut graph, mut targets) = (Adjacency::default(), Vec::new());
    for (_, line, successors) in blocks {
        for number in &numbers[successors] {
            let Ok(index) = defined.binary_search(number) else {
                bail!(
                    "line {line}: block {number} has no line of its own; for a block that returns, add one with just its number"
                );
            };
            targets.push(BlockId::new(index));
        }
        graph.push(targets.drain(..));
    }
    Ok(EdgeList {
        graph,
        numbers: defined,
    })
}

fn decode(bytes: &[u8]) -> Result<String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &rest
                .as_chunks()
                .0
                .iter()
                .map(|&it| unit(it))
                .collect::<Vec<_>>(),
        )
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    ensure!(
        !text.contains('\0'),
        "it is not SPIR-V, AMDGPU code or a .cfg edge list; raw machine code needs --target"
    );
    let is_assembly = text.trim_start().starts_with("; SPIR-V") || text.contains("OpCapability");
    ensure!(
        !is_assembly,
        "it is SPIR-V assembly; run spirv-as on it first"
    );
    Ok(text)
}
