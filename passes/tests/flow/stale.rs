use rand::Rng;
use rbolt_passes::flow::stale::{Block, Likeness, Match, match_blocks};

use crate::{Random, Run, seeded};

/// Blocks of 16 bytes, from their strict hash and successors. Ten strict hashes share a loose one.
fn function(blocks: &[(u64, &[u32])]) -> Vec<Block> {
    ((0..).zip(blocks))
        .map(|(index, &(hash, successors))| Block {
            offset: 16 * index,
            strict_hash: hash,
            loose_hash: hash / 10,
            successors: successors.to_vec(),
        })
        .collect()
}

fn random_function(random: &mut Random, length: u32, hashes: u64) -> Vec<Block> {
    let shapes = Vec::from_iter((0..length).map(|_| (random.random_range(0..hashes), &[][..])));
    let mut blocks = function(&shapes);
    for edge in Run::new(random, length, 0).edges {
        if let Some(from) = edge.from {
            blocks[from as usize].successors.extend(edge.to);
        }
    }
    blocks
}

fn targets(matches: &[Option<Match>]) -> Vec<Option<u32>> {
    matches.iter().map(|m| m.map(|m| m.block)).collect()
}

#[test]
fn an_unchanged_function_matches_itself_however_alike_its_blocks() {
    let mut random = seeded(1);
    for (length, hashes) in [(50_000, 1), (50_000, 500)]
        .into_iter()
        .chain((1..600).map(|round| (1 + round % 40, [1, 3, 25, 1000][round as usize / 40 % 4])))
    {
        let blocks = random_function(&mut random, length, hashes);
        let matches = targets(&match_blocks(&blocks, &blocks));
        assert!(matches.into_iter().eq((0..length).map(Some)));
    }
}

#[test]
fn look_alikes_follow_their_neighbours_and_edits_are_graded() {
    let old = [
        (10, &[1, 3][..]),
        (20, &[2]),
        (90, &[]),
        (30, &[4]),
        (90, &[]),
    ];
    let new = [
        (11, &[3, 1][..]),
        (30, &[2]),
        (90, &[]),
        (70, &[4]),
        (90, &[]),
    ];
    let matches = match_blocks(&function(&old), &function(&new));
    assert_eq!(targets(&matches), [0, 3, 4, 1, 2].map(Some));
    let likenesses = Vec::from_iter(matches.iter().flatten().map(|found| found.likeness));
    let expected = [Likeness::Loose, Likeness::Place, Likeness::Strict];
    assert_eq!(likenesses[..3], expected);
}

#[test]
fn unrelated_functions_share_only_the_entry() {
    let old = function(&[(10, &[1]), (20, &[2, 99]), (30, &[])]);
    let new = function(&[(40, &[1]), (50, &[2]), (60, &[])]);
    assert_eq!(targets(&match_blocks(&old, &new)), [Some(0), None, None]);
    assert_eq!(match_blocks(&old, &[]), [None; 3]);
}

#[test]
fn lightly_edited_functions_keep_nearly_all_their_blocks() {
    let (mut random, mut right) = (seeded(2), 0);
    for _ in 0..300 {
        let old = random_function(&mut random, 50, 60);
        let (mut new, inserted) = (old.clone(), random.random_range(1..50u32));
        let moved = |block: u32| block + u32::from(block >= inserted);
        new.insert(inserted as usize, function(&[(777, &[inserted])]).remove(0));
        for (index, block) in (0..).zip(&mut new) {
            block.offset = 16 * index;
            block.successors.iter_mut().for_each(|to| *to = moved(*to));
            if random.random_bool(0.1) {
                block.strict_hash = random.random();
                block.loose_hash += random.random_range(0..2) * 100;
            }
        }
        new[inserted as usize - 1].successors.push(inserted);
        let matches = targets(&match_blocks(&old, &new));
        let mut used: Vec<u32> = matches.iter().flatten().copied().collect();
        used.sort_unstable();
        assert!(used.is_sorted_by(|a, b| a < b));
        right += (0..50)
            .filter(|&b| matches[b as usize] == Some(moved(b)))
            .count();
    }
    assert!(right > 300 * 47, "{right}");
}
