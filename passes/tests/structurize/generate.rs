//! Seeded graphs: arbitrary ones, and those of structured programs.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rbolt_passes::graph::{Adjacency, BlockId};

pub type Random = Xoshiro256PlusPlus;

pub fn random(seed: u64) -> Random {
    Random::seed_from_u64(seed)
}

fn from_lists(lists: &[Vec<usize>]) -> Adjacency {
    let lists = lists.iter();
    lists
        .map(|targets| targets.iter().copied().map(BlockId::new))
        .collect()
}

/// Any control flow: irreducible loops, switches, endless loops, returns and unreachable blocks.
pub fn any_graph(random: &mut Random, most_blocks: usize) -> Adjacency {
    let count = random.random_range(1..=most_blocks);
    if random.random_bool(0.3) {
        let mut lists = program(random, count / 2);
        for _ in 0..random.random_range(1..4) {
            let (source, target) = (0..lists.len(), 0..lists.len());
            lists[random.random_range(source)].push(random.random_range(target));
        }
        return from_lists(&lists);
    }
    let backward = [0.0, 0.1, 0.3, 0.5][random.random_range(0..4)];
    let span = random.random_range(2..=count + 1);
    let mut lists = vec![Vec::new(); count];
    for (block, targets) in lists.iter_mut().enumerate() {
        let degree = [0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 5][random.random_range(0..16)];
        for _ in 0..degree {
            let step = random.random_range(0..span);
            targets.extend(match random.random_bool(backward) {
                true => Some(block.saturating_sub(step)),
                false if random.random_bool(0.4) => Some(block + 1).filter(|&next| next < count),
                false => Some((block + 1 + step).min(count - 1)).filter(|&next| next > block),
            });
        }
    }
    from_lists(&lists)
}

/// The graph of a C-like program without `goto`, its blocks in the order of the source.
pub fn structured_graph(random: &mut Random, statements: usize) -> Adjacency {
    from_lists(&program(random, statements))
}

fn program(random: &mut Random, statements: usize) -> Vec<Vec<usize>> {
    let mut writer = Writer {
        random,
        blocks: vec![Vec::new()],
        labels: Vec::new(),
        is_open: true,
    };
    writer.statements(statements, None, None);
    let resolve = |labels: &Vec<usize>| labels.iter().map(|&it| writer.labels[it]).collect();
    writer.blocks.iter().map(resolve).collect()
}

struct Writer<'a> {
    random: &'a mut Random,
    /// Each block's targets, as labels.
    blocks: Vec<Vec<usize>>,
    labels: Vec<usize>,
    /// Whether the last block still lacks its branch.
    is_open: bool,
}

impl Writer<'_> {
    fn label(&mut self) -> usize {
        self.labels.push(usize::MAX);
        self.labels.len() - 1
    }

    fn branch(&mut self, targets: &[usize]) {
        if std::mem::take(&mut self.is_open) {
            *self.blocks.last_mut().unwrap() = targets.to_vec();
        }
    }

    fn start(&mut self, label: usize) {
        self.branch(&[label]);
        self.labels[label] = self.blocks.len();
        self.blocks.push(Vec::new());
        self.is_open = true;
    }

    fn statements(&mut self, mut budget: usize, exit: Option<usize>, next: Option<usize>) {
        while budget > 0 {
            let size = self.random.random_range(0..budget.min(60));
            budget -= size + 1;
            self.statement(size, exit, next);
        }
    }

    /// Statements that may end in a `break`, `continue` or `return`.
    fn body(&mut self, size: usize, exit: Option<usize>, next: Option<usize>) {
        self.statements(size, exit, next);
        match (self.random.random_range(0..14), exit, next) {
            (0, _, _) if size < 8 => self.branch(&[]),
            (1 | 2, Some(label), _) | (3, _, Some(label)) => self.branch(&[label]),
            _ => {}
        }
    }

    fn statement(&mut self, size: usize, exit: Option<usize>, next: Option<usize>) {
        let [first, second, third, end] = [(); 4].map(|()| self.label());
        match self.random.random_range(0..10) {
            0 | 1 => {
                self.branch(&[first, end]);
                self.start(first);
                self.body(size, exit, next);
            }
            2 | 3 => {
                self.branch(&[first, second]);
                self.start(first);
                self.body(size / 2, exit, next);
                self.branch(&[end]);
                self.start(second);
                self.body(size / 2, exit, next);
            }
            4 => {
                if let Some(label) = [exit, next][self.random.random_range(0..2)] {
                    self.branch(&[label, end]);
                }
                self.start(end);
                return self.statements(size, exit, next);
            }
            kind @ 5..8 => {
                self.start(first);
                if kind == 5 {
                    self.branch(&[second, end]);
                }
                self.start(second);
                self.body(size, Some(end), Some(third));
                self.start(third);
                self.branch(&[first, end][..if kind == 6 { 2 } else { 1 }]);
            }
            _ => self.switch(size, end, next),
        }
        self.start(end);
    }

    fn switch(&mut self, size: usize, end: usize, next: Option<usize>) {
        let count = self.random.random_range(2..5);
        let cases: Vec<usize> = (0..count).map(|_| self.label()).collect();
        let mut targets = cases.clone();
        targets.push([end, cases[0]][self.random.random_range(0..2)]);
        targets.shuffle(self.random);
        self.branch(&targets);
        for case in cases {
            self.start(case);
            self.body(size / count, Some(end), next);
            if self.random.random_bool(0.75) {
                self.branch(&[end]);
            }
        }
    }
}
