//! Updates the DWARF of one file: each unit that covers moved code, on a thread of its own, then the indexes.

use std::collections::BTreeMap;
use std::path::Path;

use gimli::constants::*;
use rayon::prelude::*;

use super::context::Context;
use super::edits::{ByKind, Edits, Kind, Outcome, Problem};
use super::entries::{self, RootOffset};
use super::indexes::{NewRanges, update_aranges, update_gdb_index};
use super::moves::Moves;
use super::sections::{DebugSection, Sections};
use super::split::{self, SplitFiles, SplitUnit, Splitter};
use super::unit::{Field, Root, Unit};
use super::{lines, with_suffix};
use crate::elf::{Binary, MappedFile};
use crate::write::Unloaded;

/// More causes than this say no more.
const WARNING_LIMIT: usize = 5;

struct Touched {
    offset: u64,
    edits: Edits,
    split: Option<Outcome<SplitUnit>>,
}

pub struct Paths<'p> {
    pub input: &'p Path,
    pub output: &'p Path,
    pub allows_split_files: bool,
}

pub fn update_file(
    binary: &Binary,
    moves: &Moves,
    paths: &Paths,
    warnings: &mut Vec<String>,
) -> Outcome<(Unloaded, SplitFiles)> {
    let mut sections = Sections::read(binary)?;
    let survey = survey(sections.contents(), moves);
    if survey.has_skeletons && !paths.allows_split_files {
        return Err(Problem::new(
            "split DWARF, which only a run on this file alone updates",
        ));
    }
    let package = survey
        .has_skeletons
        .then(|| with_suffix(paths.input, ".dwp"));
    let package = package.and_then(|path| MappedFile::open(&path).ok());
    let splitter = if survey.has_skeletons {
        sections.read_strings(binary)?;
        Some(Splitter::new(binary, paths, package.as_ref())?)
    } else {
        None
    };
    let contents = sections.contents();
    let mut problems = survey.problems;
    let update = |&offset: &u64| update_unit(contents, offset, moves, splitter.as_ref());
    let outcomes: Vec<_> = survey
        .touched
        .par_iter()
        .with_max_len(1)
        .map(update)
        .collect();
    let mut units: Vec<_> = outcomes
        .into_iter()
        .filter_map(|outcome| outcome.map_err(|problem| problems.push(problem)).ok())
        .collect();

    let adds_strings = |unit: &Touched| unit.edits.end_of(Kind::Strings) != 0;
    if !survey.has_skeletons && units.iter().any(adds_strings) {
        sections.read_strings(binary)?;
    }
    let starts = sections.place(units.iter().map(|unit| &unit.edits));
    let mut edits: Vec<_> = units.iter_mut().map(|unit| &mut unit.edits).collect();
    let mut changes = sections.apply(&mut edits, &starts)?;
    let mut files = SplitFiles::default();
    files.package = package.map(|package| (package, with_suffix(paths.output, ".dwp")));
    let (mut new_ranges, mut split_problems) = (Vec::new(), Vec::new());
    for (mut unit, starts) in units.into_iter().zip(&starts) {
        new_ranges.push((unit.offset, std::mem::take(&mut unit.edits.new_ranges)));
        match unit.split {
            Some(Ok(split)) => files.add(split, unit.edits, starts),
            Some(Err(problem)) => split_problems.push(problem),
            None => {}
        }
    }
    update_indexes(binary, &new_ranges, &mut changes, warnings);
    warn(problems, "debug information", warnings);
    warn(split_problems, "all but the line table", warnings);
    Ok((changes, files))
}

#[derive(Default)]
struct Survey {
    touched: Vec<u64>,
    has_skeletons: bool,
    problems: Vec<Problem>,
}

/// Reads only the first entry of each unit.
fn survey(sections: ByKind<&[u8]>, moves: &Moves) -> Survey {
    let examine = |unit: Outcome<Unit>| {
        let unit = unit?;
        let root = unit.root(sections[Kind::Abbreviations])?;
        let mut items = Vec::new();
        Context::new(sections, unit, &root)?.read_scope(&root.0, &mut items)?;
        let mut ranges = items.iter().filter_map(|item| item.range.as_ref());
        let is_touched = ranges.any(|range| moves.touches(range));
        Ok((is_touched.then_some(unit.offset), split::is_skeleton(&root)))
    };
    let units: Vec<_> = Unit::all_from(sections[Kind::Info], 0).collect();
    let mut survey = Survey::default();
    for outcome in units.into_par_iter().map(examine).collect::<Vec<_>>() {
        match outcome {
            Ok((touched, is_skeleton)) => {
                survey.touched.extend(touched);
                survey.has_skeletons |= is_skeleton;
            }
            Err(problem) => survey.problems.push(problem),
        }
    }
    survey
}

fn update_unit(
    sections: ByKind<&[u8]>,
    offset: u64,
    moves: &Moves,
    splitter: Option<&Splitter>,
) -> Outcome<Touched> {
    let unit = Unit::at(sections[Kind::Info], offset)?;
    let root = unit.root(sections[Kind::Abbreviations])?;
    let context = Context::new(sections, unit, &root)?;
    let (mut edits, mut root_offsets) = (Edits::default(), Vec::new());
    let split = splitter
        .filter(|_| split::is_skeleton(&root))
        .map(|splitter| {
            let (split, split_edits, name) = splitter.update(&context, &root, moves)?;
            edits = split_edits;
            root_offsets.extend(name);
            Ok(split)
        });
    root_offsets.extend(update_lines(&context, &root, moves, &mut edits)?);
    entries::update(&context, moves, &root_offsets, &mut edits)?;
    edits.added.0.iter_mut().for_each(Vec::shrink_to_fit);
    edits.fixes.shrink_to_fit();
    Ok(Touched {
        offset,
        edits,
        split,
    })
}

/// The old table stays, as type units and macros take their file names from it.
fn update_lines(
    context: &Context,
    root: &Root,
    moves: &Moves,
    edits: &mut Edits,
) -> Outcome<Option<RootOffset>> {
    let Some(offset) = root.value(&[DW_AT_stmt_list]) else {
        return Ok(None);
    };
    let table = lines::update(context.sections[Kind::Lines], offset, moves)?;
    Ok(table.map(|table| {
        edits.added[Kind::Lines] = table;
        RootOffset {
            field: Field::new(DW_AT_stmt_list, context.unit.offset_form()),
            section: Kind::Lines,
            offset: 0,
        }
    }))
}

/// An index that can't be updated is dropped: debuggers do without one, but would trust a wrong one.
fn update_indexes(
    binary: &Binary,
    ranges: &NewRanges,
    changes: &mut Unloaded,
    warnings: &mut Vec<String>,
) {
    type Update = fn(&[u8], &NewRanges) -> Outcome<Vec<u8>>;
    let indexes: [(_, Update); 2] = [
        (".debug_aranges", update_aranges),
        (".gdb_index", update_gdb_index),
    ];
    for (name, update) in indexes.into_iter().filter(|_| !ranges.is_empty()) {
        let Some(index) = super::sections::position(binary, name) else {
            continue;
        };
        let update =
            |section: DebugSection| section.stored([&update(&section.bytes, ranges)?, &[]]);
        let new =
            DebugSection::read(binary, name).and_then(|section| section.map(update).transpose());
        let new = new.unwrap_or_else(|Problem(cause)| {
            warnings.push(format!("{name} is dropped because of {cause}"));
            None
        });
        changes.replaced.push((index, new));
    }
}

fn warn(problems: Vec<Problem>, what: &str, warnings: &mut Vec<String>) {
    let mut counts = BTreeMap::<_, usize>::new();
    for Problem(cause) in problems {
        *counts.entry(cause).or_default() += 1;
    }
    let mut causes: Vec<_> = counts.into_iter().collect();
    if causes.len() > WARNING_LIMIT {
        let others = causes
            .drain(WARNING_LIMIT - 1..)
            .map(|(_, count)| count)
            .sum();
        causes.push(("other causes".into(), others));
    }
    for (cause, count) in causes {
        let units = if count == 1 { "unit" } else { "units" };
        warnings.push(format!(
            "in {count} {units}, {what} describes only the old code, because of {cause}"
        ));
    }
}
