use rand::Rng;
use rbolt_passes::flow::counters::{choose_probes, solve};

use crate::{OUT, Run, edges, seeded};

#[test]
fn the_probes_give_every_count_that_can_be_known() {
    let (mut random, mut unknown) = (seeded(1), 0);
    for round in 0..2000 {
        let length = random.random_range(1..40);
        let run = Run::new(&mut random, length, 20);
        let costs: Vec<Option<u32>> = (run.edges.iter())
            .map(|_| (round % 2 == 0 || random.random_bool(0.6)).then(|| random.random_range(0..5)))
            .collect();
        let probes = choose_probes(length as usize, &run.edges, &costs);
        assert!(probes.iter().all(|&edge| costs[edge as usize].is_some()));
        let values: Vec<_> = (probes.iter())
            .map(|&edge| (edge, run.edge_counts[edge as usize]))
            .collect();
        let solution = solve(length as usize, &run.edges, &values);
        assert_eq!(solution.inconsistency, 0);
        for (edge, count) in solution.counts.iter().enumerate() {
            match count {
                Some(count) => assert_eq!(*count, run.edge_counts[edge]),
                None => assert_eq!(costs[edge], None),
            }
            unknown += usize::from(count.is_none());
        }
        // No probe is spare: without it, its edge is unknown.
        if let Some((last, rest)) = values.split_last() {
            let counts = solve(length as usize, &run.edges, rest).counts;
            assert_eq!(counts[last.0 as usize], None);
        }
    }
    assert!(unknown > 0);
}

#[test]
fn a_loop_gets_one_probe_and_it_is_the_cheapest() {
    let graph = edges(&[(OUT, 0), (0, 1), (1, 2), (2, 1), (2, 3), (3, OUT)]);
    let costs = [None, Some(3), Some(1), Some(2), Some(3), Some(2)];
    assert_eq!(choose_probes(4, &graph, &costs), [2, 5]);
}

#[test]
fn a_lost_count_is_reported_and_does_not_wrap() {
    let graph = edges(&[(OUT, 0), (0, OUT), (0, OUT)]);
    let solution = solve(1, &graph, &[(0, 5), (1, 8)]);
    assert_eq!(solution.counts, [Some(5), Some(8), Some(0)]);
    assert_eq!(solution.inconsistency, 3);
    let solution = solve(1, &graph, &[(1, u64::MAX), (2, 2)]);
    assert_eq!(solution.counts[0], Some(u64::MAX));
    assert_eq!(solution.inconsistency, 2);
}

#[test]
fn a_block_without_successors_keeps_what_enters_it() {
    let graph = edges(&[(OUT, 0), (0, 1), (0, OUT)]);
    assert_eq!(choose_probes(2, &graph, &[None, Some(1), Some(1)]), [1, 2]);
}

#[test]
fn a_huge_function_is_solved() {
    let run = Run::new(&mut seeded(2), 50_000, 20);
    let probes = choose_probes(50_000, &run.edges, &vec![Some(1); run.edges.len()]);
    let value = |&edge: &u32| (edge, run.edge_counts[edge as usize]);
    let solution = solve(
        50_000,
        &run.edges,
        &Vec::from_iter(probes.iter().map(value)),
    );
    assert!(solution.counts.into_iter().flatten().eq(run.edge_counts));
}
