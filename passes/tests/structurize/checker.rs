//! The checker must reject each kind of fault, and agree with the plain version of the rules.

use rand::Rng;
use rbolt_passes::graph::{Adjacency, BlockId, Graph};
use rbolt_passes::structurize::{
    Construct, Edge, Node, NodeKind, Structure, Violation, check, check_constructs, check_paths,
};

use crate::generate::{self, Random};
use crate::{graph, plain, seeds, structured};

fn selection(merge: u32) -> Option<Construct> {
    let merge = BlockId(merge);
    Some(Construct::Selection { merge })
}

fn switch(merge: u32) -> Option<Construct> {
    let merge = BlockId(merge);
    Some(Construct::Switch { merge })
}

fn repeat(merge: u32, continuing: u32) -> Option<Construct> {
    let (merge, continuing) = (BlockId(merge), BlockId(continuing));
    Some(Construct::Loop { merge, continuing })
}

fn build(graph: &Adjacency, constructs: &[(u32, Option<Construct>)]) -> Structure {
    let selector = None;
    let node = |block| Node {
        kind: NodeKind::Block(block),
        construct: constructs
            .iter()
            .find(|it| it.0 == block.0)
            .and_then(|it| it.1),
        edges: (graph
            .successors(block)
            .map(|target| Edge { target, selector }))
        .collect(),
    };
    Structure {
        nodes: graph.blocks().map(node).collect(),
        flattened: Vec::new(),
    }
}

#[test]
fn each_broken_rule_is_named() {
    use Violation::*;
    let id = BlockId;
    let rejects = |lists: &[&[u32]], constructs: &[(u32, Option<Construct>)], expected| {
        let structure = build(&graph(lists), constructs);
        assert_eq!(check_constructs(&structure).err(), Some(expected));
    };
    rejects(&[&[1, 2], &[2], &[]], &[], MissingMerge(id(0)));
    rejects(
        &[&[1, 2], &[2], &[]],
        &[(0, selection(9))],
        Malformed(id(0)),
    );
    rejects(&[&[1], &[0]], &[(0, repeat(1, 0))], EntryIsTarget(id(1)));
    rejects(&[&[1], &[2], &[1]], &[], StrayBackEdge(id(2), id(1)));
    let nested: &[&[u32]] = &[&[1, 4], &[2, 3], &[4], &[4], &[]];
    rejects(
        nested,
        &[(0, selection(4)), (1, selection(4))],
        SharedMerge(id(4)),
    );
    let too_far = CrossesConstruct(id(2), id(4));
    rejects(nested, &[(0, selection(4)), (1, selection(3))], too_far);
    let side_entry: &[&[u32]] = &[&[1, 2], &[2, 3], &[3], &[4], &[]];
    let constructs = [(0, selection(4)), (1, selection(3))];
    rejects(side_entry, &constructs, CrossesConstruct(id(2), id(3)));
    let from_body: &[&[u32]] = &[&[1], &[2, 4], &[1, 3], &[1], &[]];
    rejects(from_body, &[(1, repeat(4, 3))], StrayBackEdge(id(2), id(1)));
    let early_break: &[&[u32]] = &[&[1], &[2], &[3, 4], &[1], &[]];
    rejects(early_break, &[(1, repeat(4, 2))], BadContinue(id(1)));
    let two_into_one: &[&[u32]] = &[&[1, 2, 3], &[3], &[3], &[4], &[]];
    rejects(two_into_one, &[(0, switch(4))], BadFallthrough(id(3)));
}

#[test]
fn nesting_past_the_limit_is_rejected() {
    let nest = |depth: u32| {
        let last = 2 * depth;
        let mut graph: Adjacency = (0..last)
            .map(|block| match block < depth {
                true => vec![BlockId(block + 1), BlockId(last - block)],
                false => vec![BlockId(block + 1)],
            })
            .collect();
        graph.push([]);
        let constructs: Vec<_> = (0..depth).map(|it| (it, selection(last - it))).collect();
        check_constructs(&build(&graph, &constructs)).map(|nesting| nesting.depth)
    };
    assert_eq!(nest(1023), Ok(1023));
    assert_eq!(nest(1024), Err(Violation::TooDeep(BlockId(1024))));
}

#[test]
fn each_wrong_path_is_named() {
    // A loop with two entries, which needs a write, a guard and a reset.
    let graph = graph(&[&[1, 2], &[2], &[1, 3], &[]]);
    let good = structured(&graph);
    let broken = |change: &dyn Fn(&mut Node)| {
        let mut structure = good.clone();
        structure.nodes.iter_mut().for_each(change);
        check_paths(&graph, &structure).err()
    };
    let forget = |value| {
        move |node: &mut Node| {
            for edge in &mut node.edges {
                edge.selector.take_if(|written| *written == value);
            }
        }
    };
    let rename = |from, to| {
        move |node: &mut Node| {
            if node.kind == NodeKind::Block(BlockId(from)) {
                node.kind = to;
            }
        }
    };
    assert_eq!(broken(&|_| {}), None);
    assert_eq!(
        broken(&forget(1)),
        Some(Violation::WrongPath(BlockId(0), 1))
    );
    assert_eq!(
        broken(&forget(0)),
        Some(Violation::StaleSelector(BlockId(2), 0))
    );
    let (dropped, cloned) = (NodeKind::Jump, NodeKind::Block(BlockId(0)));
    assert_eq!(
        broken(&rename(1, dropped)),
        Some(Violation::NotOnce(BlockId(1)))
    );
    assert_eq!(
        broken(&rename(2, cloned)),
        Some(Violation::NotOnce(BlockId(0)))
    );
    let swap = |node: &mut Node| node.edges.reverse();
    assert!(matches!(broken(&swap), Some(Violation::WrongPath(..))));

    let line = crate::graph(&[&[1], &[0]]);
    let mut rotated = build(&line, &[]);
    (rotated.nodes[0].kind, rotated.nodes[1].kind) = (rotated.nodes[1].kind, rotated.nodes[0].kind);
    assert_eq!(check_paths(&line, &rotated), Err(Violation::WrongEntry));
}

fn damage(structure: &mut Structure, random: &mut Random) {
    let count = structure.nodes.len() as u32;
    let [id, other, third] = [(); 3].map(|()| random.random_range(0..count));
    let node = &mut structure.nodes[id as usize];
    let degree = node.edges.len();
    match random.random_range(0..9) {
        0 => node.construct = None,
        1 if degree == 2 => node.construct = selection(other),
        2 if degree > 0 => node.construct = switch(other),
        3 if matches!(degree, 1 | 2) => node.construct = repeat(other, third),
        4 if degree > 0 => node.edges[random.random_range(0..degree)].selector = Some(third % 3),
        5 => node.edges.iter_mut().for_each(|edge| edge.selector = None),
        _ if degree > 0 => node.edges[random.random_range(0..degree)].target = BlockId(other),
        _ => {}
    }
}

/// Follows every edge with every selector value that can reach it.
fn paths_are_right(graph: &Adjacency, structure: &Structure) -> bool {
    let mut seen = std::collections::BTreeSet::new();
    let mut work = vec![(BlockId::ENTRY, 0, BlockId::ENTRY, 0)];
    while let Some((id, selector, expected, steps)) = work.pop() {
        let node = &structure.nodes[id];
        let mut take = |edge: usize, expected, steps| {
            let edge = node.edges[edge];
            work.push((
                edge.target,
                edge.selector.unwrap_or(selector),
                expected,
                steps,
            ));
        };
        match node.kind {
            _ if steps > 4 * structure.nodes.len() => return false,
            NodeKind::Block(block) if block != expected => return false,
            NodeKind::Unreachable => return false,
            NodeKind::Jump => take(0, expected, steps + 1),
            NodeKind::Guard(bound) => take(usize::from(selector >= bound), expected, steps + 1),
            NodeKind::Block(block) if seen.insert((block, selector)) => {
                (graph.successors(block).enumerate()).for_each(|(edge, to)| take(edge, to, 0));
            }
            NodeKind::Block(_) => {}
        }
    }
    true
}

#[test]
fn the_checker_agrees_with_the_plain_rules_on_damaged_results() {
    let mut verdicts = [0; 2];
    for seed in seeds() {
        let random = &mut generate::random(seed);
        let graph = generate::any_graph(random, 12);
        let mut structure = structured(&graph);
        assert!(plain::is_valid(&structure), "seed {seed}");
        assert!(paths_are_right(&graph, &structure), "seed {seed}");
        for _ in 0..random.random_range(1..3) {
            damage(&mut structure, random);
        }
        let verdict = check_constructs(&structure);
        let is_valid = plain::is_valid(&structure);
        assert_eq!(
            verdict.is_ok(),
            is_valid,
            "seed {seed}: {verdict:?} {structure:?}"
        );
        verdicts[usize::from(is_valid)] += 1;
        if check(&graph, &structure).is_ok() {
            assert!(paths_are_right(&graph, &structure), "seed {seed}");
        }
    }
    assert!(verdicts.iter().all(|&count| count > seeds().end / 10));
}
