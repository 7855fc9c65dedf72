//! The data that the page carries for its script. Arrays stand in for objects wherever there are many, and
//! `templates/data.js` names their fields.

use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::split::SplitReason;
use super::wording::{clipped, shown_name};
use super::{Code, Destination, Extent, FunctionReport, HeatMap, LeftAlone, ProfileReport, Report};
use crate::ir::address_map::Temperature;
use crate::ir::provenance::CountSource;

const LONGEST_SYMBOL: usize = 400;
/// Of a function that comes without its code. Names in full would be half of a large program's page.
const LONGEST_LISTED_NAME: usize = 200;
/// Of a function that a listing refers to.
const LONGEST_REFERENCE: usize = 100;

#[derive(Serialize)]
struct Data<'a> {
    profile: Option<ProfileReport>,
    caveat: Option<&'static str>,
    shares_are_approximate: bool,
    ranks_by_execution: bool,
    heat_map: &'a HeatMap,
    split_reasons: BTreeMap<SplitReason, &'static str>,
    functions: Vec<(Identity, Figures, Option<Listing>)>,
    left_alone: Vec<(Identity, &'static str)>,
}

/// The name; the symbol, if that differs; the parts; and the shares of the profile and of execution.
#[derive(Serialize)]
struct Identity(String, String, Vec<(u64, u64)>, f32, f32);

#[derive(Serialize)]
struct Figures(
    [u64; 3],
    [Source; 2],
    SplitReason,
    Vec<(Temperature, u64, u64, usize)>,
);

/// A [`CountSource`]'s number.
type Source = Option<u8>;

#[derive(Serialize)]
struct Listing {
    explanation: String,
    size_note: Option<String>,
    split_index: u32,
    candidates: Vec<(u32, u32, f32, f32)>,
    old_order: Vec<u32>,
    new_order: Vec<u32>,
    blocks: Vec<BlockRow>,
    lines: Vec<(String, String)>,
}

#[derive(Serialize)]
struct BlockRow(
    u64,
    Source,
    Option<(u64, u64)>,
    Option<(u64, u64)>,
    Option<u32>,
    /// Each address counts from the one before, and the first from the function's.
    Vec<(i64, String, Option<u32>)>,
    Vec<(Destination, u64, Option<&'static str>, Option<&'static str>)>,
);

impl Report {
    /// JSON that is safe inside a script element.
    pub(super) fn page_data(&self) -> serde_json::Result<String> {
        let reasons = self.functions.iter().map(|function| function.split_reason);
        let data = Data {
            profile: self.profile,
            caveat: self.caveat(),
            shares_are_approximate: self.share_caveat().is_some(),
            ranks_by_execution: self.ranks_by_execution(),
            heat_map: &self.heat_map,
            split_reasons: reasons.map(|it| (it, it.describe())).collect(),
            functions: self.functions.par_iter().map(function_row).collect(),
            left_alone: self.left_alone.par_iter().map(left_alone_row).collect(),
        };
        // Only these two can end a script element or change how it is read.
        Ok(serde_json::to_string(&data)?
            .replace("</", "<\\/")
            .replace("<!", "<\\u0021"))
    }
}

fn pair(extent: Extent) -> (u64, u64) {
    (extent.address, extent.size)
}

fn source(source: Option<CountSource>) -> Source {
    source.map(|source| source as u8)
}

fn identity(symbol: &str, has_code: bool, parts: &[Extent], shares: [f64; 2]) -> Identity {
    let name = match has_code {
        true => shown_name(symbol),
        false => clipped(&shown_name(symbol), LONGEST_LISTED_NAME),
    };
    let symbol = Some(clipped(symbol, LONGEST_SYMBOL)).filter(|symbol| *symbol != name);
    Identity(
        name,
        symbol.unwrap_or_default(),
        parts.iter().copied().map(pair).collect(),
        shares[0] as f32,
        shares[1] as f32,
    )
}

fn left_alone_row(left: &LeftAlone) -> (Identity, &'static str) {
    let shares = [left.profile_share, left.execution_share];
    (
        identity(&left.name, false, &left.parts, shares),
        left.explanation,
    )
}

fn function_row(function: &FunctionReport) -> (Identity, Figures, Option<Listing>) {
    let (code, taken) = (function.code.as_ref(), function.taken_branches);
    let shares = [function.profile_share, function.execution_share];
    let fragments = function.fragments.iter();
    let figures = Figures(
        [function.calls, taken.before, taken.after],
        [function.calls_source, function.count_source].map(source),
        function.split_reason,
        fragments
            .map(|it| (it.kind, it.address, it.size, it.blocks))
            .collect(),
    );
    (
        identity(&function.name, code.is_some(), &function.parts, shares),
        figures,
        code.map(|code| listing(function, code)),
    )
}

fn listing(function: &FunctionReport, code: &Code) -> Listing {
    let mut references = FxHashMap::default();
    let mut previous = function.address;
    let mut blocks = Vec::new();
    for block in &code.blocks {
        let instructions = block.instructions.iter().map(|instruction| {
            let mut text = instruction.text.clone();
            if let Some(symbol) = &instruction.symbol {
                let reference = references
                    .entry(symbol)
                    .or_insert_with(|| clipped(&shown_name(symbol), LONGEST_REFERENCE));
                text.extend([" <", reference, ">"]);
            }
            let step = instruction.address.wrapping_sub(previous) as i64;
            previous = instruction.address;
            (step, text, instruction.line)
        });
        let jumps = block.jumps.iter().map(|jump| {
            let to = match jump.to {
                Destination::Block(number) => Destination::Block(number),
                _ => Destination::Elsewhere(clipped(&jump.to.shown(), LONGEST_REFERENCE)),
            };
            (to, jump.count, jump.before, jump.after)
        });
        blocks.push(BlockRow(
            block.count,
            source(block.count_source),
            block.old.map(pair),
            block.new.map(pair),
            block.fragment,
            instructions.collect(),
            jumps.collect(),
        ));
    }
    let candidates = function.candidates.iter().filter_map(|candidate| {
        let [local, cover, _] = candidate.gains(function.candidates.last()?);
        Some((
            candidate.index,
            candidate.hot_bytes,
            local as f32,
            cover as f32,
        ))
    });
    Listing {
        explanation: function.explain_split(),
        size_note: function.explain_hot_bytes(),
        split_index: function.split_index,
        candidates: candidates.collect(),
        old_order: code.old_order.clone(),
        new_order: code.new_order.clone(),
        blocks,
        lines: (code.lines.iter())
            .map(|line| (line.place(), line.shown_text()))
            .collect(),
    }
}
