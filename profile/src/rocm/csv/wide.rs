//! The form of rocprof-compute, and of rocprof before version 3: a row for each dispatch, and a
//! column for each counter.

use rustc_hash::{FxHashMap, FxHashSet};

use super::dispatches::{DispatchColumns, Row};
use super::sheet::{Column, Sheet, normalized};
use crate::rocm::*;

/// Counters have names of every shape, so they are whatever is not known to be something else.
#[rustfmt::skip]
const NOT_COUNTERS: [&str; 17] = [
    "", "unnamed", "wavesize", "queueindex", "sig", "obj", "fbar", "dispatchns", "completens",
    "xccindex", "node", "gpuid", "index", "pid", "tid", "correlationid", "queueid",
];

pub struct CounterColumn {
    column: Column,
    name: String,
    /// A counter that several passes collected has a column for each, and its value is their mean.
    pass: u64,
    /// About its first word. A column of only words is somebody's notes, but one of both is damaged.
    word: Option<Problem>,
    /// That of the process of its latest number.
    id: Option<CounterId>,
}

pub struct WideColumns {
    dispatch: DispatchColumns,
    counters: Vec<CounterColumn>,
}

/// Joining the passes repeats the other columns too, as `Wave_Size_2`, `SGPR.1` or `obj_x`.
fn without_pass(name: &str) -> &str {
    let is_pass = |it: &str| ["x", "y"].contains(&it) || it.trim().parse::<u32>().is_ok();
    let parts = name.rsplit_once(['_', '.', ':', ' ']);
    parts
        .filter(|(_, suffix)| is_pass(suffix))
        .map_or(name, |(base, _)| base)
}

impl WideColumns {
    /// Takes the columns that no reader has, if the file is of this form.
    pub fn find_counters(sheet: &Sheet) -> Option<Vec<CounterColumn>> {
        if sheet.has("Agent_Id Kind") {
            return None;
        }
        let key = |name: &str| normalized(name.as_bytes());
        let taken = sheet
            .columns(true)
            .into_iter()
            .map(|it| key(&sheet.name(it)));
        let others: FxHashSet<_> = taken.chain(NOT_COUNTERS.map(String::from)).collect();
        let mut passes: FxHashMap<String, u64> = FxHashMap::default();
        let mut counters = Vec::new();
        for column in sheet.columns(false) {
            let name = sheet.name(column);
            if others.contains(&key(&name)) || others.contains(&key(without_pass(&name))) {
                continue;
            }
            sheet.set_taken(column, true);
            let pass = passes.entry(name.clone()).or_default();
            *pass += 1;
            counters.push(CounterColumn {
                column,
                name,
                pass: *pass,
                word: None,
                id: None,
            });
        }
        (!counters.is_empty()).then_some(counters)
    }

    pub fn new(dispatch: DispatchColumns, counters: Vec<CounterColumn>) -> Self {
        Self { dispatch, counters }
    }

    pub fn read(
        &mut self,
        sheet: &mut Sheet,
        process: ProcessId,
        row_number: u64,
        builder: &mut Builder,
    ) -> Result<(), Problem> {
        let dispatch = (self.dispatch).read(sheet, process, Row::Wide(row_number), builder)?;
        for counter in &mut self.counters {
            let text = sheet.text(counter.column);
            if is_missing(&text) {
                continue;
            }
            let is_letter = |it: char| it.is_alphabetic() && !it.eq_ignore_ascii_case(&'e');
            if text.contains(is_letter) && text.parse::<f64>().is_err() && counter.id.is_none() {
                if counter.word.is_none() {
                    counter.word = Some(sheet.cell_fault(counter.column, "is not a number"));
                    builder.note_unread_column(counter.name.clone());
                }
                continue;
            }
            if let Some(problem) = counter.word.take() {
                return Err(problem);
            }
            let value = sheet.real(counter.column)?;
            let id = counter.id.filter(|&id| builder[id].process == process);
            let id = id.unwrap_or_else(|| builder.counter(process, 0, &counter.name));
            counter.id = Some(id);
            builder.add_counter_value(dispatch, id, counter.pass, value)?;
        }
        Ok(())
    }
}

/// A pass that missed a dispatch leaves a hole, which tools fill in their own ways.
fn is_missing(text: &str) -> bool {
    let holes = ["", "-", "na", "n/a", "#n/a", "null", "none"];
    holes.iter().any(|hole| text.eq_ignore_ascii_case(hole))
}
