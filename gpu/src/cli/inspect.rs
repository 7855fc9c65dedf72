//! `rbolt gpu inspect`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rayon::prelude::*;
use rbolt_passes::graph::LoopForest;
use serde::Serialize;

use super::input::{self, Choice, Failures, describe};
use super::output::Output;
use crate::code::amdgpu::{CodeObject, Function, Kernel};
use rbolt_common::text::{demangle, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// A code object, an offload bundle, a program or library with HIP code, or raw machine code
    file: PathBuf,
    #[command(flatten)]
    choice: Choice,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
    /// In the JSON, list the address of each instruction
    #[arg(long, requires = "json")]
    instructions: bool,
}

#[derive(Serialize)]
struct ObjectRow<'a> {
    target: String,
    offset: Option<u64>,
    size: Option<u64>,
    functions: Vec<FunctionRow<'a>>,
}

#[derive(Serialize)]
struct FunctionRow<'a> {
    name: &'a str,
    address: u64,
    size: u64,
    kernel: Option<Kernel>,
    #[serde(flatten)]
    flow: Option<Flow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instruction_addresses: Option<Vec<u64>>,
}

#[derive(Clone, Copy, Serialize)]
struct Flow {
    blocks: usize,
    loops: usize,
    irreducible: bool,
}

/// Code objects, kernels, blocks and irreducible kernels.
type Totals = [usize; 4];

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        let bytes = input::read(&self.file)?;
        let in_file = || self.file.display().to_string();
        let mut failures = Failures::new(&self.file);
        let objects =
            (self.choice.objects((*bytes).as_ref(), &mut failures)).with_context(in_file)?;
        let mut output = Output::open(None)?;
        let mut totals: BTreeMap<String, Totals> = BTreeMap::new();
        for object in &objects {
            let row = self.object_row(object, &mut failures);
            if row.functions.is_empty() {
                continue;
            }
            add_to_totals(totals.entry(row.target.clone()).or_default(), &row);
            match self.json {
                true => output.json_item("code_objects", &serde_json::to_string(&row)?)?,
                false => output.write(table(&row))?,
            }
        }
        (self.choice.check_found(totals.len(), &failures)).with_context(in_file)?;
        if self.json {
            output.end_json("code_objects", &failures.messages)?;
        } else if !totals.is_empty() {
            output.write(summary(&totals))?;
        }
        output.finish()?;
        Ok(failures.status())
    }

    fn object_row<'a>(&self, object: &'a CodeObject, failures: &mut Failures) -> ObjectRow<'a> {
        let functions = self.choice.functions(object);
        let flows: Vec<_> = functions.par_iter().map(|it| flow(object, it)).collect();
        let row = |(function, flow): (&'a Function, _)| FunctionRow {
            name: &function.name,
            address: function.addresses.start,
            size: function.addresses.end - function.addresses.start,
            kernel: function.kernel,
            flow: failures.note(flow),
            instruction_addresses: (self.instructions)
                .then(|| object.instruction_addresses(function).unwrap_or_default()),
        };
        ObjectRow {
            target: object.target.to_string(),
            offset: object.file_range.as_ref().map(|range| range.start),
            size: (object.file_range.as_ref()).map(|range| range.end - range.start),
            functions: functions.into_iter().zip(flows).map(row).collect(),
        }
    }
}

fn flow(object: &CodeObject, function: &Function) -> Result<Flow> {
    let cfg = object
        .cfg(function)
        .with_context(|| describe(object, function))?;
    let forest = LoopForest::new(&cfg.graph);
    Ok(Flow {
        blocks: cfg.blocks.len(),
        loops: forest.loops().len(),
        irreducible: !forest.is_reducible(),
    })
}

fn add_to_totals([objects, kernels, blocks, irreducible]: &mut Totals, row: &ObjectRow) {
    *objects += 1;
    for function in row.functions.iter().filter(|it| it.kernel.is_some()) {
        *kernels += 1;
        *blocks += function.flow.map_or(0, |flow| flow.blocks);
        *irreducible += usize::from(function.flow.is_some_and(|flow| flow.irreducible));
    }
}

fn table(object: &ObjectRow) -> String {
    const HEADINGS: [&str; 10] = [
        "  address",
        "  bytes",
        "sgprs",
        "vgprs",
        "agprs",
        "   lds",
        "scratch",
        "blocks",
        "loops",
        "irreducible",
    ];
    let place = object
        .offset
        .map_or("compressed".into(), |it| format!("at offset {it:#x}"));
    let mut text = format!(
        "{}, {place}\n{}  name\n",
        object.target,
        HEADINGS.join("  ")
    );
    for function in &object.functions {
        let (kernel, flow) = (function.kernel.unwrap_or_default(), function.flow);
        let needs = [
            kernel.sgprs,
            kernel.vgprs,
            kernel.agprs,
            kernel.lds_bytes,
            kernel.scratch_bytes,
        ];
        let cells = [
            Some(format!("{:#x}", function.address)),
            Some(function.size.to_string()),
        ];
        let cells = cells
            .into_iter()
            .chain(needs.map(|it| it.map(|it| it.to_string())))
            .chain([
                flow.map(|flow| flow.blocks.to_string()),
                flow.map(|flow| flow.loops.to_string()),
                flow.map(|flow| if flow.irreducible { "yes" } else { "no" }.into()),
            ]);
        for (cell, heading) in cells.zip(HEADINGS) {
            let _ = write!(
                text,
                "{:>1$}  ",
                cell.as_deref().unwrap_or("-"),
                heading.len()
            );
        }
        let note = if function.kernel.is_some() {
            ""
        } else {
            " (device function)"
        };
        let _ = writeln!(text, "{}{note}", printable(&demangle(function.name)));
    }
    text + "\n"
}

fn summary(totals: &BTreeMap<String, Totals>) -> String {
    let width = totals
        .keys()
        .map(String::len)
        .fold("target".len(), usize::max);
    let mut text = format!(
        "{:width$}  code objects  kernels  their blocks  irreducible\n",
        "target"
    );
    for (target, [objects, kernels, blocks, irreducible]) in totals {
        let _ = writeln!(
            text,
            "{target:width$}  {objects:12}  {kernels:7}  {blocks:12}  {irreducible:11}"
        );
    }
    text
}
