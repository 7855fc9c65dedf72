//! An external merge sort, so that memory doesn't grow with the number of records.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

const RUN_BYTES: usize = 32 << 20;
const READ_BYTES: usize = 64 << 10;

/// Records of `N` words, ordered by the first two. Equal ones stay in the order they came in.
pub struct Sorted<const N: usize> {
    run_length: usize,
    /// The last run, which is in memory.
    tail: Vec<[u64; N]>,
    /// The earlier runs, each of `run_length` records.
    file: Option<File>,
    spilled_runs: usize,
}

impl<const N: usize> Default for Sorted<N> {
    fn default() -> Self {
        Self {
            run_length: RUN_BYTES / (N * 8),
            tail: Vec::new(),
            file: None,
            spilled_runs: 0,
        }
    }
}

fn key<const N: usize>(record: &[u64; N]) -> (u64, u64) {
    (record[0], record[1])
}

impl<const N: usize> Sorted<N> {
    pub fn len(&self) -> u64 {
        (self.spilled_runs * self.run_length + self.tail.len()) as u64
    }

    pub fn push(&mut self, record: [u64; N]) -> io::Result<()> {
        if self.tail.len() == self.run_length {
            self.spill()?;
        }
        self.tail.push(record);
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        self.finish();
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let mut output = BufWriter::with_capacity(READ_BYTES, file);
        for record in self.tail.drain(..) {
            output.write_all(record.map(u64::to_ne_bytes).as_flattened())?;
        }
        self.spilled_runs += 1;
        output.flush()
    }

    /// Must come between the last [`Sorted::push`] and [`Sorted::iter`].
    pub fn finish(&mut self) {
        self.tail.sort_by_key(key);
    }

    pub fn iter(&self) -> Merge<'_, N> {
        let run_bytes = (self.run_length * N * 8) as u64;
        let spilled = self.file.iter().flat_map(|file| {
            (0..self.spilled_runs as u64).map(move |run| Run::Spilled {
                file,
                unread: run * run_bytes..(run + 1) * run_bytes,
                buffer: Vec::new(),
                position: 0,
            })
        });
        Merge {
            runs: spilled.chain([Run::Tail(self.tail.iter())]).collect(),
            heads: None,
        }
    }
}

enum Run<'a, const N: usize> {
    Spilled {
        file: &'a File,
        unread: Range<u64>,
        buffer: Vec<u8>,
        position: usize,
    },
    Tail(std::slice::Iter<'a, [u64; N]>),
}

impl<const N: usize> Run<'_, N> {
    fn next(&mut self) -> io::Result<Option<[u64; N]>> {
        match self {
            Self::Tail(records) => Ok(records.next().copied()),
            Self::Spilled {
                file,
                unread,
                buffer,
                position,
            } => {
                if *position == buffer.len() {
                    if unread.is_empty() {
                        return Ok(None);
                    }
                    let whole_records = READ_BYTES - READ_BYTES % (N * 8);
                    buffer.resize(whole_records.min((unread.end - unread.start) as usize), 0);
                    file.read_exact_at(buffer, unread.start)?;
                    unread.start += buffer.len() as u64;
                    *position = 0;
                }
                let (words, _) = buffer[*position..].as_chunks();
                *position += N * 8;
                Ok(Some(std::array::from_fn(|i| u64::from_ne_bytes(words[i]))))
            }
        }
    }
}

/// A run's next record, after its key and the run's number, which decide the order.
type Head<const N: usize> = Reverse<((u64, u64), usize, [u64; N])>;

pub struct Merge<'a, const N: usize> {
    runs: Vec<Run<'a, N>>,
    heads: Option<BinaryHeap<Head<N>>>,
}

impl<const N: usize> Merge<'_, N> {
    fn advance(&mut self) -> io::Result<Option<[u64; N]>> {
        let heads = match &mut self.heads {
            Some(heads) => heads,
            None => {
                let mut heads = BinaryHeap::new();
                for (number, run) in self.runs.iter_mut().enumerate() {
                    heads.extend(
                        run.next()?
                            .map(|first| Reverse((key(&first), number, first))),
                    );
                }
                self.heads.insert(heads)
            }
        };
        let Some(mut least) = heads.peek_mut() else {
            return Ok(None);
        };
        let Reverse((_, run, record)) = *least;
        match self.runs[run].next()? {
            Some(next) => *least = Reverse((key(&next), run, next)),
            None => drop(PeekMut::pop(least)),
        }
        Ok(Some(record))
    }
}

impl<const N: usize> Iterator for Merge<'_, N> {
    type Item = io::Result<[u64; N]>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn agrees_with_a_stable_sort_in_memory() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for (count, run_length) in [(0, 4), (4, 4), (5, 4), (8, 4), (999, 7), (20_000, 6_000)] {
            let mut sorted = Sorted::<3> {
                run_length,
                ..Sorted::default()
            };
            let mut expected: Vec<[u64; 3]> = (0..count)
                .map(|_| {
                    [
                        random.random_range(0..3),
                        random.random_range(0..9),
                        random.random(),
                    ]
                })
                .collect();
            for &record in &expected {
                sorted.push(record).unwrap();
            }
            sorted.finish();
            expected.sort_by_key(key);
            assert_eq!(sorted.len(), count);
            assert_eq!(
                sorted.iter().collect::<io::Result<Vec<_>>>().unwrap(),
                expected
            );
        }
    }
}
