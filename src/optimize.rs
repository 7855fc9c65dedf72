//! The pipeline.

use std::path::Path;

use rayon::prelude::*;

use crate::elf::write::first_free_address;
use crate::emit::{self, Setting};
use crate::error::Result;
use crate::input::{create_output, finish_output, with_input};
use crate::options::{Options, matching_functions};
use crate::report::{Outcome, Report, Stopwatch};
use crate::verify::verify_as;
use crate::{dwarf, layout, profile, select};

/// Writes a faster program with the behaviour of `input` to `output`, which may name the same file.
///
/// The same inputs give the same bytes. The work runs on the current [rayon](https://docs.rs/rayon) thread pool.
///
/// # Errors
///
/// If a file can't be read or written, the program can't be rewritten safely, or no profile fits it. Then `output`
/// is as it was.
pub fn optimize(input: &Path, output: &Path, options: &Options) -> Result<Report> {
    let mut watch = Stopwatch::start();
    let file = create_output(output)?;
    let (file, mut report) = with_input(input, |input| {
        let (program, binary) = (input.program, input.program.binary);
        watch.lap("find functions");
        let skipped = matching_functions(&options.skip_functions, program, &input.names)?;
        let selection = match options.shuffle {
            Some(_) => select::everything(program, &skipped)?,
            None => {
                let loaded = profile::load(&options.profiles, &options.sampled_binaries, input)?;
                watch.lap("read profiles");
                select::executed(input, loaded, &options.profiles, &skipped)?
            }
        };
        watch.lap("build graphs");
        let cfgs = &selection.cfgs;
        let layout = match options.shuffle {
            Some(seed) => layout::shuffled(cfgs, seed),
            None => layout::plan(program, cfgs, options.split_strategy),
        };
        watch.lap("order and split");
        let objects: Vec<_> = cfgs
            .par_iter()
            .zip(&layout.functions)
            .map(|(cfg, function)| emit::assemble(binary, cfg, &function.fragments))
            .collect();
        let setting = Setting {
            start: first_free_address(binary),
            order: &layout.order,
            frozen: &selection.frozen(),
            counters: None,
        };
        let linked = emit::link(program, &objects, &setting)?;
        watch.lap("emit");
        let debug = dwarf::update(binary);
        let written = input.write(linked, debug.replaced, file, output)?;
        watch.lap("write");
        let outcome = Outcome {
            input,
            output,
            options,
            selection: &selection,
            layout: &layout,
            map: &written.map,
            output_size: written.size,
        };
        let report = Report::new(&outcome, debug.warnings);
        Ok((written.file, report))
    })?;
    watch.lap("report");
    if !options.skip_verification {
        verify_as(input, file.temporary_path(), output)?;
        watch.lap("verify");
    }
    finish_output(file, output)?;
    report.set_phases(watch);
    Ok(report)
}
