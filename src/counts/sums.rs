//! Adds up the counter files of one plan.
//!
//! A running program's counters can't be cleared: its own additions aren't atomic, and would bring the old values back.
//! So a warm-up is left out by noting the sums at its end, as a *baseline*, and subtracting that.

use std::io::Write;
use std::path::Path;

use rayon::prelude::*;
use rbolt_common::page::number::count;
use rustc_hash::FxHashMap;

use super::phases::{self, Increases};
use super::plan::{Header, Plan, baseline_header};
use crate::base::bytes::{Append, Cursor};
use crate::base::error::{Error, Result};
use crate::base::output::{create_output, finish_output};
use crate::ir::counter_file;

const BASELINE_EXTENSION: &str = "baseline";

#[derive(Default)]
pub struct Sums {
    pub counters: Vec<u64>,
    /// By site and target, as the table stores them.
    pub transfers: FxHashMap<u64, u64>,
    pub phases: Vec<Increases>,
    lost: u64,
    /// How many threads and children were given a set that another had been given.
    sharers: u64,
}

impl Sums {
    pub fn add_file(&mut self, plan: &Plan, bytes: &[u8]) -> Option<()> {
        self.add(plan, bytes)?;
        let header = Header::read(bytes)?;
        if header.has_snapshots() {
            self.phases.extend(phases::increases(plan, bytes)?);
        }
        if !header.has_sets() {
            return Some(());
        }
        let word = |set: &[u8], offset: u64| {
            Some(u64::from_le_bytes(
                *set.get(offset as usize..)?.first_chunk()?,
            ))
        };
        self.sharers = self
            .sharers
            .saturating_add(word(bytes, counter_file::SHARERS)?);
        let size = plan.set_size();
        for number in 1..counter_file::set_count(size) {
            let set = bytes
                .get((number * size) as usize..)?
                .get(..size as usize)?;
            if header.has_stripes() || word(set, counter_file::OWNER)? != 0 {
                self.add(plan, set)?;
            }
        }
        Some(())
    }

    fn add(&mut self, plan: &Plan, bytes: &[u8]) -> Option<()> {
        let words = bytes.get(..plan.file_size() as usize)?.as_chunks().0;
        let word = |offset: u64| offset as usize / 8;
        let (table, counters) = words.split_at(word(plan.counter_offset(0)));
        if self.counters.is_empty() {
            self.counters = vec![0; counters.len()];
        }
        self.counters
            .par_iter_mut()
            .zip(counters)
            .filter(|&(_, &value)| value != [0; 8])
            .for_each(|(sum, &value)| *sum = sum.saturating_add(u64::from_le_bytes(value)));
        for [key, count] in table[word(counter_file::TABLE)..]
            .as_chunks()
            .0
            .iter()
            .map(|slot: &[_; 2]| slot.map(u64::from_le_bytes))
            .filter(|&[_, count]| count != 0)
        {
            let sum = self.transfers.entry(key).or_default();
            *sum = sum.saturating_add(count);
        }
        self.lost = self
            .lost
            .saturating_add(u64::from_le_bytes(table[word(counter_file::LOST)]));
        Some(())
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let (lost, sharers) = (count(self.lost), count(self.sharers));
        let full = format!(
            "the targets of {lost} indirect calls or jumps were not kept, as their table was full"
        );
        let shared = format!(
            "{sharers} threads or child processes shared counters with earlier ones; where they ran at once, counts are too low"
        );
        let warnings = [(self.lost, full), (self.sharers, shared)].into_iter();
        warnings.filter_map(|(number, text)| (number != 0).then_some(text))
    }

    pub fn write_baseline(&self, id: u64, plan: &Path) -> Result<()> {
        let counters = (0..).zip(self.counters.iter().copied());
        let transfers = self.transfers.iter().map(|(&key, &count)| (key, count));
        let mut bytes = baseline_header(id);
        for pairs in [
            Vec::from_iter(counters.filter(|it| it.1 != 0)),
            transfers.collect(),
        ] {
            bytes.put_uleb(pairs.len() as u64);
            (pairs.into_iter().flat_map(<[u64; 2]>::from)).for_each(|it| bytes.put_uleb(it));
        }
        let path = plan.with_extension(BASELINE_EXTENSION);
        let file = create_output(&path)?;
        (file.file().write_all(&bytes)).map_err(|error| Error::io("write it", &path, error))?;
        finish_output(file, &path)
    }

    pub fn leave_out_baseline(
        &mut self,
        id: u64,
        plan: &Path,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let path = plan.with_extension(BASELINE_EXTENSION);
        if !path.is_file() {
            return Ok(());
        }
        let bytes = std::fs::read(&path).map_err(|error| Error::io("read it", &path, error))?;
        let read = || {
            let mut cursor = Cursor::new(bytes.strip_prefix(&baseline_header(id)[..])?, 0);
            let mut pairs = || cursor.list(|cursor| cursor.uleb().zip(cursor.uleb()));
            pairs().zip(pairs())
        };
        let damaged = || {
            Error::profile("the baseline is damaged; remove it to use all the counts")
                .in_file(&path)
        };
        let (counters, transfers) = read().ok_or_else(damaged)?;
        let is_below =
            |&(index, count): &(u64, u64)| self.counters.get(index as usize) >= Some(&count);
        if !counters.iter().all(is_below) {
            warnings.push(format!(
                "{}: it is ignored, as counter files were removed after it was written",
                path.display()
            ));
            return Ok(());
        }
        // They may be of the warm-up.
        self.phases.clear();
        for (index, count) in counters {
            self.counters[index as usize] -= count;
        }
        for (key, count) in transfers {
            self.transfers
                .entry(key)
                .and_modify(|sum| *sum = sum.saturating_sub(count));
        }
        self.transfers.retain(|_, count| *count != 0);
        Ok(())
    }
}
