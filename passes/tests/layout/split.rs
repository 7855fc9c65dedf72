use rand::Rng;
use rbolt_passes::layout::cdsplit::*;

use crate::plain_split::{Scorer, X86};
use crate::{Random, seeded};

fn edge(to: u32, count: u64) -> Edge {
    let to = Some(to);
    Edge { to, count }
}

fn block(size: u32, exit: Exit) -> Block {
    Block {
        size,
        count: 1,
        exit,
        calls: Vec::new(),
    }
}

fn leaf(size: u32) -> Function {
    let blocks = vec![block(size, Exit::Stop)];
    Function { blocks }
}

fn total(candidate: &Candidate) -> f64 {
    candidate.local_score + candidate.cover_call_score
}

fn assert_close(a: f64, b: f64, scale: f64) {
    assert!((a - b).abs() <= 1e-11 * scale, "{a} is not {b}");
}

/// The example of docs/splitting.md: `calls` calls pass over a function with a rare last block.
fn example(calls: u64) -> Split {
    let mut caller = leaf(10);
    caller.blocks[0].calls.push(CallSite {
        callee: 2,
        offset: 5,
        count: calls,
    });
    let blocks = vec![
        block(10, Exit::Branch(edge(1, 99), edge(2, 1))),
        block(8, Exit::Stop),
        block(100, Exit::Goto(edge(1, 1))),
    ];
    let functions = [caller, Function { blocks }, leaf(1000)];
    split_functions(&functions, &X86, &Parameters::default()).swap_remove(1)
}

#[test]
fn the_worked_example_has_the_scores_on_paper() {
    let jump = |length: f64| (length + 1.0).powf(-0.15);
    let call = |length: f64| 0.95 * 100.0 * (length + 1.0).powf(-0.05);
    let split = example(100);
    let [cut, whole] = split.candidates[..] else {
        panic!("{split:?}");
    };
    assert_eq!((whole.last_hot, whole.hot_size), (2, 12 + 8 + 102));
    assert_close(whole.local_score, 99.0 + jump(8.0) + jump(110.0), 100.0);
    assert_close(whole.cover_call_score, call(127.0), 100.0);
    assert_eq!((cut.last_hot, cut.hot_size), (1, 16 + 8));
    assert_close(cut.local_score, 99.0 + jump(1008.0) + jump(1113.0), 100.0);
    assert_close(cut.cover_call_score, call(29.0), 100.0);
    assert_eq!(split.last_hot, 1);
}

#[test]
fn a_split_must_earn_more_from_calls_than_its_jumps_lose() {
    // The jumps lose 0.509, and each call gains 0.0561.
    assert_eq!(example(9).last_hot, 2);
    assert_eq!(example(10).last_hot, 1);
}

#[test]
fn a_split_that_grows_the_hot_part_is_no_candidate() {
    let blocks = vec![
        block(10, Exit::Branch(edge(1, 9), edge(2, 1))),
        block(8, Exit::Stop),
        block(3, Exit::Stop),
    ];
    let splits = split_functions(&[Function { blocks }], &X86, &Parameters::default());
    assert_eq!((splits[0].last_hot, splits[0].candidates.len()), (2, 1));
}

fn random_program(random: &mut Random, lengths: &[u32], largest_count: u64) -> Vec<Function> {
    let count = |random: &mut Random| {
        random.random_range(0..=largest_count) >> random.random_range(0..12u32)
    };
    let random_block = |random: &mut Random, index: u32, length: u32| {
        let edge = |random: &mut Random| Edge {
            to: match random.random_range(0..10) {
                0 => None,
                1..5 => Some(index + 1).filter(|&next| next < length),
                5..8 => Some(random.random_range(index.saturating_sub(6)..length.min(index + 8))),
                _ => Some(random.random_range(0..length)),
            },
            count: count(random),
        };
        let exit = match random.random_range(0..10) {
            0 => Exit::Stop,
            1 => Exit::Table((0..4).map(|_| edge(random)).collect()),
            2..5 => Exit::Goto(edge(random)),
            _ => Exit::Branch(edge(random), edge(random)),
        };
        let largest_size = [1, 12, 40, 40, 400][random.random_range(0..5)];
        let mut block = block(random.random_range(0..largest_size), exit);
        for _ in 0..random.random_range(0..3) {
            block.calls.push(CallSite {
                callee: random.random_range(0..lengths.len() as u32),
                offset: random.random_range(0..=block.size + 1),
                count: count(random),
            });
        }
        block
    };
    (lengths.iter())
        .map(|&length| Function {
            blocks: (0..length)
                .map(|index| random_block(random, index, length))
                .collect(),
        })
        .collect()
}

fn assert_same(fast: &Candidate, plain: &Candidate) {
    let place = |candidate: &Candidate| (candidate.last_hot, candidate.hot_size);
    assert_eq!(place(fast), place(plain));
    assert_close(fast.local_score, plain.local_score, total(plain));
    assert_close(fast.cover_call_score, plain.cover_call_score, total(plain));
}

/// Returns how many functions were split.
fn compare_with_plain_scorer(functions: &[Function], parameters: Parameters) -> usize {
    let scorer = Scorer::new(functions, parameters);
    let mut split_count = 0;
    for (index, split) in (split_functions(functions, &X86, &parameters).iter()).enumerate() {
        let plain = scorer.candidates(index);
        assert_eq!(split.candidates.len(), plain.len());
        for (fast, plain) in split.candidates.iter().zip(&plain) {
            assert_same(fast, plain);
        }
        let whole = functions[index].blocks.len().saturating_sub(1) as u32;
        match plain.iter().map(total).reduce(f64::max) {
            Some(best) => {
                let chosen = plain.iter().find(|c| c.last_hot == split.last_hot);
                assert_close(total(chosen.unwrap()), best, best);
            }
            None => assert_eq!(split.last_hot, whole),
        }
        split_count += usize::from(split.last_hot != whole);
    }
    split_count
}

#[test]
fn random_programs_get_the_scores_and_splits_of_the_plain_scorer() {
    let (mut random, mut split_count) = (seeded(1), 0);
    for round in 0..3000 {
        let (functions, longest) = [(6, 30), (12, 12), (60, 5)][round % 3];
        let lengths: Vec<u32> = (0..random.random_range(0..functions))
            .map(|_| random.random_range(0..longest))
            .collect();
        let largest_count = if round % 7 == 0 { u64::MAX } else { 10_000 };
        let parameters = match round % 5 {
            0 => Parameters {
                jump_power: random.random_range(0.0..1.0),
                call_power: random.random_range(0.0..1.0),
                call_scale: random.random_range(0.0..2.0),
            },
            _ => Parameters::default(),
        };
        let functions = random_program(&mut random, &lengths, largest_count);
        split_count += compare_with_plain_scorer(&functions, parameters);
    }
    assert!(split_count > 3000, "{split_count}");
}

#[test]
fn large_functions_get_the_scores_of_the_plain_scorer() {
    for seed in 0..3 {
        let functions = random_program(&mut seeded(seed), &[500, 3, 1200, 40, 700], 1 << 30);
        compare_with_plain_scorer(&functions, Parameters::default());
    }
}

#[test]
fn a_huge_function_is_scored_exactly_at_any_thread_count() {
    let functions = random_program(&mut seeded(9), &[5000, 50_000, 5000], 1 << 20);
    let parameters = Parameters::default();
    let with_threads = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        (pool.unwrap()).install(|| split_functions(&functions, &X86, &parameters))
    };
    let splits = with_threads(1);
    assert!(splits == with_threads(3));
    assert!(splits[1].candidates.len() > 20_000);
    let scorer = Scorer::new(&functions, parameters);
    for fast in splits[1].candidates.iter().step_by(2500) {
        assert_same(fast, &scorer.candidate(1, fast.last_hot).unwrap());
    }
}
