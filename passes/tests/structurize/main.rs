//! The structurizer and its checker. `RBOLT_RANDOM_GRAPHS=250000` makes the random tests longer.

mod checker;
mod generate;
mod plain;
mod run;

use rand::Rng;
use rbolt_passes::graph::{Adjacency, BlockId, Graph, LoopForest};
use rbolt_passes::structurize::{
    Construct, DEFAULT_MAX_DEPTH, Hints, NESTING_LIMIT, NodeKind, Structure, check, outline,
    structurize,
};

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("RBOLT_RANDOM_GRAPHS").map_or(4000, |count| count.parse().unwrap())
}

fn graph(lists: &[&[u32]]) -> Adjacency {
    let lists = lists.iter();
    lists
        .map(|list| list.iter().copied().map(BlockId))
        .collect()
}

fn checked(graph: &Adjacency, hints: &Hints, max_depth: u32) -> Structure {
    let structure = structurize(graph, hints, max_depth);
    if let Err(violation) = check(graph, &structure) {
        let lists: Vec<Vec<_>> = (graph.blocks().take(100))
            .map(|block| graph[block].iter().map(|target| target.0).collect())
            .collect();
        panic!("{violation}, at depth {max_depth} with {hints:?} for {lists:?}");
    }
    structure
}

fn structured(graph: &Adjacency) -> Structure {
    checked(graph, &Hints::default(), DEFAULT_MAX_DEPTH)
}

/// How many loops of the result each block is in.
fn loop_depths(graph: &Adjacency, structure: &Structure) -> Vec<u32> {
    let mut depths = vec![0; graph.block_count()];
    for (header, node) in structure.nodes.iter().enumerate() {
        let Some(Construct::Loop { merge, continuing }) = node.construct else {
            continue;
        };
        let inside = &structure.nodes[header..merge.index()];
        let repeats =
            (inside.iter().flat_map(|node| &node.edges)).any(|it| it.target == continuing);
        for node in inside {
            if let NodeKind::Block(block) = node.kind {
                depths[block] += u32::from(repeats);
            }
        }
    }
    depths
}

#[test]
fn the_checker_accepts_the_result_for_any_graph() {
    for seed in seeds() {
        let random = &mut generate::random(seed);
        let graph = generate::any_graph(random, [8, 30, 120][seed as usize % 3]);
        let mut some = |share| (graph.blocks().filter(|_| random.random_bool(share))).collect();
        let hints = Hints {
            switches: some(0.1),
            convergent: some(0.1),
            kept_in_loop: some(0.1).into_iter().zip(some(0.1)).collect(),
        };
        let structure = structured(&graph);
        run::outline_follows_graph(&graph, &outline(&structure), random);
        assert_eq!(structure, structured(&graph));
        checked(&graph, &hints, DEFAULT_MAX_DEPTH);
        let shallow = checked(&graph, &hints, random.random_range(0..5));
        run::outline_follows_graph(&graph, &outline(&shallow), random);
    }
}

#[test]
fn a_structured_program_needs_no_selector() {
    let needs_one = |&seed: &u64| {
        let graph = generate::structured_graph(&mut generate::random(seed), seed as usize % 60);
        structured(&graph).uses_selector()
    };
    // These have a loop whose body ends in `break` or `return`, or one that never repeats.
    let hard = [
        3344, 10379, 33374, 67718, 100752, 146751, 150286, 160425, 183081,
    ];
    let failures: Vec<u64> = seeds().chain(hard).filter(needs_one).collect();
    assert_eq!(failures, []);
}

#[test]
fn a_convergent_block_is_in_just_the_loops_whose_cycles_it_is_on() {
    for seed in seeds() {
        let random = &mut generate::random(seed);
        let graph = generate::any_graph(random, 30);
        let convergent = graph.blocks().filter(|_| random.random_bool(0.15));
        let hints = Hints {
            convergent: convergent.collect(),
            ..Hints::default()
        };
        let depths = loop_depths(&graph, &checked(&graph, &hints, DEFAULT_MAX_DEPTH));
        let forest = LoopForest::new(&graph);
        for block in hints.convergent {
            assert_eq!(depths[block], forest.depth(block), "seed {seed}");
        }
    }
}

#[test]
fn a_hint_keeps_an_exit_block_in_its_loop() {
    let waterfall = graph(&[&[1], &[2, 1], &[3], &[]]);
    let mut hints = Hints {
        convergent: vec![BlockId(2), BlockId(3)],
        ..Hints::default()
    };
    let depths = |hints: &Hints| loop_depths(&waterfall, &checked(&waterfall, hints, 10));
    assert_eq!(depths(&hints), [0, 1, 0, 0]);
    hints.kept_in_loop.push((BlockId(2), BlockId(1)));
    assert_eq!(depths(&hints), [0, 1, 1, 0]);
}

#[test]
fn simple_shapes_get_no_extra_block() {
    let diamond = graph(&[&[1, 2], &[3], &[3], &[]]);
    let while_loop = graph(&[&[1], &[2, 3], &[1], &[]]);
    let one_block_loop = graph(&[&[1], &[1, 2], &[]]);
    let fallthrough = graph(&[&[1, 2, 3], &[2], &[4], &[4], &[]]);
    let early_returns = graph(&[&[1, 2], &[], &[3, 4], &[], &[]]);
    for shape in [
        diamond,
        while_loop,
        one_block_loop,
        fallthrough,
        early_returns,
    ] {
        assert_eq!(structured(&shape).nodes.len(), shape.block_count());
    }
}

#[test]
fn the_flat_form_nests_nothing_but_guards() {
    let graph = graph(&[&[1, 4], &[2, 3], &[3], &[4], &[]]);
    let flat = checked(&graph, &Hints::default(), 0);
    assert_eq!(check(&graph, &flat).unwrap().depth, 1);
    assert_eq!(flat.guard_count(), 3);
}

/// Shapes that are deep or wide enough to overflow a stack or to stall a quadratic step.
#[test]
fn huge_graphs_run_on_a_small_stack_within_the_nesting_limit() {
    const LAST: u32 = 20_000;
    let shapes: [fn(u32) -> Vec<u32>; 8] = [
        |block| vec![block + 1, LAST],
        |block| vec![block + 1, block + 2],
        |block| vec![block + 1, LAST - block],
        |block| vec![block + 1, block.saturating_sub(1)],
        |block| vec![block + 1, block.saturating_sub(1), LAST],
        |block| vec![block + 1, block * 7919 % LAST],
        |block| vec![block + 1, if block % 2 == 0 { LAST } else { block - 1 }],
        |block| match block {
            0 => (1..LAST).collect(),
            _ => vec![block + 1, block - 1],
        },
    ];
    let run = move || {
        for shape in shapes {
            let targets = |block| shape(block).into_iter().map(|it| BlockId(it.min(LAST)));
            let mut graph: Adjacency = (0..LAST).map(targets).collect();
            graph.push([]);
            for max_depth in [0, u32::MAX] {
                let structure = checked(&graph, &Hints::default(), max_depth);
                assert!(check(&graph, &structure).unwrap().depth <= NESTING_LIMIT);
                assert!(
                    structure.nodes.len() <= 6 * graph.block_count(),
                    "{}",
                    structure.nodes.len()
                );
                assert!(outline(&structure).len() > graph.block_count());
            }
        }
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    thread.spawn(run).unwrap().join().unwrap();
}
