use rand::Rng;
use rand::seq::SliceRandom;
use rbolt_passes::layout::{Call, Node, order_functions};

use crate::{assert_permutation, nodes, seeded};

fn call(caller: u32, callee: u32, offset: u32, count: u64) -> Call {
    Call {
        caller,
        callee,
        offset,
        count,
    }
}

#[test]
fn a_callee_goes_to_the_nearer_end_of_its_caller() {
    let functions = nodes(&[(1000, 50), (20, 50), (100_000, 50)]);
    let order = |offset| order_functions(&functions, &[call(0, 1, offset, 50)]);
    assert_eq!(order(10), [1, 0, 2]);
    assert_eq!(order(990), [0, 1, 2]);
}

#[test]
fn unrelated_functions_go_by_density_and_cold_ones_last() {
    let functions = nodes(&[(10, 0), (100, 100), (10, 50), (5, 0), (100, 300)]);
    assert_eq!(order_functions(&functions, &[]), [2, 4, 1, 0, 3]);
}

#[test]
fn any_graph_gives_one_permutation() {
    let mut random = seeded(1);
    for _ in 0..2000 {
        let length = random.random_range(1..40u32);
        let counts = [0, 1, 7, 1000, u64::MAX];
        let functions: Vec<Node> = (0..length)
            .map(|_| Node {
                size: [0, 16, 500, u32::MAX][random.random_range(0..4)],
                count: counts[random.random_range(0..5)],
            })
            .collect();
        let mut calls: Vec<Call> = (0..2 * length)
            .map(|_| {
                let [caller, callee, offset] = [0; 3].map(|_| random.random_range(0..length));
                call(caller, callee, offset, counts[random.random_range(0..5)])
            })
            .collect();
        let order = order_functions(&functions, &calls);
        assert_permutation(&order, functions.len());
        calls.shuffle(&mut random);
        assert_eq!(order_functions(&functions, &calls), order);
    }
    assert!(order_functions(&[], &[]).is_empty());
}

#[test]
fn a_huge_program_with_a_hub_keeps_its_hot_pairs_close() {
    const PAIRS: u32 = 100_000;
    let functions = nodes(&vec![(100, 1000); 2 * PAIRS as usize + 1]);
    let calls: Vec<Call> = (0..PAIRS)
        .flat_map(|f| [call(f, PAIRS + f, 90, 1000), call(f, 2 * PAIRS, 10, 1)])
        .collect();
    let order = order_functions(&functions, &calls);
    assert_permutation(&order, functions.len());
    for (position, &function) in order.iter().enumerate() {
        assert!(function >= PAIRS || order[position + 1] == PAIRS + function);
    }
}

#[test]
fn a_function_that_calls_much_is_hot_though_entered_once() {
    let functions = nodes(&[(100, 50), (100, 1), (100, 0), (100, 0)]);
    let order = order_functions(&functions, &[call(1, 2, 10, 45), call(1, 3, 90, 45)]);
    assert_eq!(order, [2, 1, 3, 0]);
}
