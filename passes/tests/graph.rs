//! The graph layer against the definitions, on random graphs.

use std::collections::BTreeSet;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rbolt_passes::graph::{
    Adjacency, BlockId, Components, DepthFirst, Dominators, Graph, LoopForest, LoopId,
    reverse_postorder,
};

type Blocks = BTreeSet<BlockId>;

fn random_graphs() -> impl Iterator<Item = Adjacency> {
    (0..3000).map(|seed| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let count = random.random_range(1..20);
        let mut graph = Adjacency::default();
        for block in 0..count {
            let degree = [0, 1, 1, 2, 2, 2, 2, 3][random.random_range(0..8)];
            graph.push((0..degree).map(|_| match random.random_bool(0.4) {
                true => BlockId((block + 1) % count),
                false => BlockId(random.random_range(0..count)),
            }));
        }
        graph
    })
}

/// The blocks on paths from `start` that keep to `allowed` blocks.
fn reach(graph: &Adjacency, start: BlockId, allowed: impl Fn(BlockId) -> bool) -> Blocks {
    let mut seen = Blocks::new();
    let mut work = vec![start];
    while let Some(block) = work.pop() {
        if allowed(block) && seen.insert(block) {
            work.extend(&graph[block]);
        }
    }
    seen
}

fn component(graph: &Adjacency, block: BlockId, within: &Blocks) -> Blocks {
    let from = |start| reach(graph, start, |next| within.contains(&next));
    let mut members = from(block);
    members.retain(|&other| from(other).contains(&block));
    members
}

#[test]
fn a_simplified_graph_has_sorted_edges_and_no_repeats() {
    let of = |lists: [&[u32]; 4]| -> Adjacency {
        let lists = lists.into_iter();
        lists
            .map(|list| list.iter().copied().map(BlockId))
            .collect()
    };
    let simplified = of([&[3, 1, 3, 3], &[], &[3], &[3, 3, 0]]).simplified();
    assert_eq!(simplified, of([&[1, 3], &[], &[3], &[0, 3]]));
}

#[test]
fn reverse_postorder_goes_back_only_along_cycles() {
    for graph in random_graphs() {
        let order = reverse_postorder(&graph);
        let reachable = reach(&graph, BlockId::ENTRY, |_| true);
        assert_eq!(order.len(), reachable.len());
        assert_eq!(Blocks::from_iter(order.clone()), reachable);
        for (place, &block) in order.iter().enumerate() {
            for &target in &graph[block] {
                let goes_back = order[..=place].contains(&target);
                assert!(!goes_back || reach(&graph, target, |_| true).contains(&block));
            }
        }
    }
}

#[test]
fn a_dominator_is_on_every_path_from_the_entry() {
    for graph in random_graphs() {
        let tree = Dominators::new(&graph);
        let reachable = reach(&graph, BlockId::ENTRY, |_| true);
        for above in graph.blocks() {
            let avoiding = reach(&graph, BlockId::ENTRY, |block| block != above);
            let expected = &reachable - &avoiding;
            assert_eq!(Blocks::from_iter(tree.subtree(above).to_vec()), expected);
            for below in graph.blocks() {
                assert_eq!(tree.dominates(above, below), expected.contains(&below));
                let is_child = tree.children(above).any(|child| child == below);
                assert_eq!(is_child, tree.immediate(below) == Some(above));
            }
        }
    }
}

#[test]
fn a_post_dominator_is_on_every_path_to_an_exit() {
    for graph in random_graphs() {
        let tree = Dominators::post(&graph);
        let is_exit = |&block: &BlockId| {
            let mut ahead = reach(&graph, block, |_| true).into_iter();
            ahead.all(|other| other <= block && reach(&graph, other, |_| true).contains(&block))
        };
        let exits: Blocks = graph.blocks().filter(is_exit).collect();
        for above in graph.blocks() {
            for below in graph.blocks() {
                let expected = reach(&graph, below, |block| block != above).is_disjoint(&exits);
                assert_eq!(tree.dominates(above, below), expected, "{graph:?}");
            }
        }
    }
}

#[test]
fn components_are_mutually_reachable_and_in_topological_order() {
    for graph in random_graphs() {
        let components = Components::new(&graph);
        let all = graph.blocks().collect();
        for block in graph.blocks() {
            let own = components.component_of(block);
            let members = Blocks::from_iter(components.members(own).to_vec());
            assert_eq!(members, component(&graph, block, &all));
            for &target in &graph[block] {
                assert!(own <= components.component_of(target));
            }
        }
    }
}

#[test]
fn loops_are_nested_components() {
    for graph in random_graphs() {
        let forest = LoopForest::new(&graph);
        let preorder = DepthFirst::new(&graph).preorder;
        let mut depths = vec![0; graph.block_count()];
        let mut count = 0;
        let mut regions = vec![(None::<LoopId>, Blocks::from_iter(preorder.clone()))];
        while let Some((parent, mut region)) = regions.pop() {
            while let Some(&header) = preorder.iter().find(|block| region.contains(block)) {
                let mut members = component(&graph, header, &region);
                region = &region - &members;
                if members.len() == 1 && !graph[header].contains(&header) {
                    assert_eq!(forest.innermost(header), parent);
                    continue;
                }
                count += 1;
                let id = forest.headed_by(header).unwrap();
                assert_eq!(forest.loops()[id].parent, parent);
                assert_eq!(Blocks::from_iter(forest.blocks(id).to_vec()), members);
                for block in graph.blocks() {
                    assert_eq!(forest.contains(id, block), members.contains(&block));
                    depths[block] += u32::from(members.contains(&block));
                }
                let has_side_entry = (preorder.iter())
                    .filter(|source| !members.contains(source))
                    .flat_map(|&source| &graph[source])
                    .any(|target| *target != header && members.contains(target));
                assert_eq!(forest.loops()[id].is_irreducible, has_side_entry);
                members.remove(&header);
                regions.push((Some(id), members));
            }
        }
        assert_eq!(forest.loops().len(), count);
        assert!(graph.blocks().map(|block| forest.depth(block)).eq(depths));
    }
}

#[test]
fn an_empty_graph_has_empty_analyses() {
    let graph = Adjacency::default();
    assert!(Dominators::new(&graph).preorder().is_empty());
    assert!(Dominators::post(&graph).preorder().is_empty());
    assert_eq!(Components::new(&graph).count(), 0);
    assert!(LoopForest::new(&graph).loops().is_empty());
}

#[test]
fn a_deep_nest_with_early_exits_needs_no_stack() {
    const LAST: u32 = 200_000;
    let analyse = || {
        let mut graph: Adjacency = (0..LAST)
            .map(|block| [block + 1, block.saturating_sub(1), LAST].map(BlockId))
            .collect();
        let last = graph.push([]);
        assert_eq!(Dominators::new(&graph).immediate(last), Some(BlockId(0)));
        assert_eq!(Dominators::post(&graph).immediate(BlockId(0)), Some(last));
        assert_eq!(Components::new(&graph).count(), 2);
        assert_eq!(LoopForest::new(&graph).depth(BlockId(LAST - 1)), LAST - 1);
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    thread.spawn(analyse).unwrap().join().unwrap();
}
