//! The pipeline that optimizes a program.

use std::path::Path;

use crate::base::error::Result;
use crate::base::output::{check_files, create_output, finish_output};
use crate::counts::ReadAhead;
use crate::counts::select::{self, Selection};
use crate::driver::options::Options;
use crate::emit::{self, Planned};
use crate::improve::{Reach, improve};
use crate::ir::Cfg;
use crate::ir::FunctionId;
use crate::ir::origin::Origin;
use crate::lift::{Input, with_input_and};
use crate::order::{self, Budget, Layout};
use crate::report::{Outcome, Report, Stopwatch};
use crate::verify::verify_as;
use crate::{counts, dwarf};
use rbolt_common::output_file::OutputFile;

/// Writes a faster program with the behaviour of `input` to `output`, which may name the same file.
///
/// The same inputs give the same bytes. The work runs on the current [rayon](https://docs.rs/rayon) thread pool.
///
/// # Errors
///
/// If a file can't be read or written, the program can't be rewritten safely, or no profile fits it. Then `output`
/// is as it was.
pub fn optimize(input: &Path, output: &Path, options: &Options) -> Result<Report> {
    rewrite(input, Some(output), options, &[])?.finish()
}

/// A verified output that has not yet taken its name. Dropped, it leaves nothing.
pub(crate) struct Rewritten<'a> {
    /// Those that have new code, ascending.
    pub functions: Vec<FunctionId>,
    /// How many the input has.
    pub function_count: usize,
    file: Option<(OutputFile, &'a Path)>,
    debug: dwarf::DebugChanges,
    pub report: Report,
}

impl Rewritten<'_> {
    /// Where it lies for now, unless this is a dry run.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|(file, _)| file.temporary_path())
    }

    pub fn file_mut(&mut self) -> Option<&mut OutputFile> {
        self.file.as_mut().map(|(file, _)| file)
    }

    pub fn finish(self) -> Result<Report> {
        if let Some((file, output)) = self.file {
            self.debug.finish(file.temporary_path())?;
            finish_output(file, output)?;
        }
        Ok(self.report)
    }
}

/// Without an `output`, it only reports. `skipped` adds to the functions that the options name.
pub(crate) fn rewrite<'a>(
    input: &Path,
    output: Option<&'a Path>,
    options: &Options,
    skipped: &[FunctionId],
) -> Result<Rewritten<'a>> {
    Reach::settle(|reach| attempt(input, output, options, skipped, reach))
}

fn attempt<'a>(
    input: &Path,
    output: Option<&'a Path>,
    options: &Options,
    skipped: &[FunctionId],
    reach: &mut Reach,
) -> Result<Rewritten<'a>> {
    let mut watch = Stopwatch::start(options.progress);
    check_files(&super::files::of_rewriting(input, output, options))?;
    let file = output.map(create_output).transpose()?;
    let sources = options.sources();
    let read_ahead = || ReadAhead::of(&sources);
    let written = with_input_and(input, read_ahead, |input, ahead| {
        watch.lap("find functions");
        let mut selection = select_functions(input, options, ahead, skipped, &mut watch)?;
        let budget = Budget::apply(&mut selection, options.compact);
        reach.restrict(input.program, &mut selection);
        let described = dwarf::Coverage::find(input.program.binary, &options.debug);
        improve(
            input.program,
            &mut selection.cfgs,
            options.shuffle.is_some(),
            |entry| described.contains(entry),
            reach,
        )?;
        let choices = emit::Choices {
            start_up: emit::Wishes {
                hugify: options.hugify,
                huge_heap: options.huge_heap,
                is_member: options.is_member,
            },
            is_compact: options.compact,
            keeps_blocks: !options.detail.is_summary_only,
            origin: (options.shuffle).map_or(Origin::Optimized(selection.facts), |seed| {
                Origin::Shuffled { seed }
            }),
        };
        input.release_pages();
        watch.lap("graphs and counts");
        let lay_out = || lay_out(input, &selection, &described, budget, options);
        let mut layout = match &file {
            Some(file) => file.reserving(input.loaded_size(), lay_out),
            None => lay_out(),
        };
        watch.lap("order and split");
        let emit = || emit::optimized(input.program, &mut selection, &mut layout, &choices);
        let (mut linked, emitted) = (input.file.releasing_pages(emit))
            .inspect_err(|_| reach.note_failure(input.program))?;
        selection.warnings.append(&mut linked.warnings);
        watch.lap("emit");
        let mut debug = dwarf::update(input, &linked.map, output, &options.debug)?;
        watch.lap("debug information");
        let debug_growth = debug.replaced.growth(input.program.binary);
        let planned = Planned::new(
            input.program,
            linked,
            std::mem::take(&mut debug.replaced),
            options.search_path.as_deref(),
            options.compact,
        )?;
        if let (Some(file), Some(output)) = (&file, output) {
            planned.write(input, file, output)?;
        }
        watch.lap("write");
        let outcome = Outcome {
            input,
            output,
            split_strategy: options.split_strategy,
            shuffle_seed: options.shuffle,
            detail: &options.detail,
            selection: &selection,
            layout: &layout,
            emitted: &emitted,
            map: &planned.map,
            output_size: planned.size(),
            debug_growth,
            packing: planned.packing(),
            shows_size: options.compact || options.hugify,
            workload: options.workload.as_ref(),
            is_member: options.is_member,
            command_line: options.command_line.as_deref(),
        };
        Ok((
            Report::new(&outcome, std::mem::take(&mut debug.warnings)),
            debug,
            selection.cfgs.iter().map(|cfg| cfg.function).collect(),
            input.program.function_count(),
        ))
    });
    let (mut report, debug, functions, function_count) = written?;
    watch.lap("report");
    let file = file.zip(output);
    if let Some((file, output)) = &file
        && !options.skip_verification
    {
        verify_as(input, file.temporary_path(), output)?;
        watch.lap("verify");
    }
    report.set_phases(watch);
    Ok(Rewritten {
        functions,
        function_count,
        file,
        debug,
        report,
    })
}

fn select_functions<'a>(
    input: &Input<'a>,
    options: &Options,
    ahead: Option<ReadAhead>,
    also_skipped: &[FunctionId],
    watch: &mut Stopwatch,
) -> Result<Selection<'a>> {
    let mut skipped = input.names.matching(&options.skip_functions)?;
    let is_idle = skipped.is_empty() && !options.skip_functions.is_empty() && !options.is_member;
    skipped.extend(also_skipped);
    skipped.sort_unstable();
    skipped.dedup();
    let mut selection = if options.shuffle.is_some() {
        select::everything(input.program, &skipped)?
    } else if options.is_member && options.profiles.is_empty() {
        Selection::default()
    } else {
        let loaded = counts::load_with(&options.sources(), ahead, input)?;
        watch.lap("read profiles");
        select::executed(input, loaded, &options.profiles, &skipped)?
    };
    if let Some(workload) = options
        .workload
        .as_ref()
        .filter(|it| it.own_samples.is_some())
    {
        (selection.own_samples, selection.elsewhere) =
            (workload.own_samples, workload.elsewhere.clone());
    }
    if is_idle {
        let warning = "--skip-funcs matches no function; it takes regular expressions for whole symbols, as nm prints them";
        selection.warnings.push(warning.to_owned());
    }
    Ok(selection)
}

fn lay_out(
    input: &Input,
    selection: &Selection,
    described: &dwarf::Coverage,
    budget: Budget,
    options: &Options,
) -> Layout {
    let (program, cfgs) = (input.program, &selection.cfgs);
    let is_sampled = selection.sample_count != 0;
    let is_wanted_whole = |cfg: &Cfg| {
        !options.compact
            && (selection.is_partial || described.contains(program.entry(cfg.function)))
    };
    let may_be_partial = order::may_be_partial(cfgs, is_wanted_whole);
    match options.shuffle {
        Some(seed) => order::shuffled(cfgs, may_be_partial, seed),
        None => order::plan(
            program,
            cfgs,
            may_be_partial,
            is_sampled,
            budget,
            options.split_strategy,
            &options.scoring,
        ),
    }
}
