//! `rbolt structurize`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use rbolt_common::files::Files;
use rbolt_passes::structurize::{DEFAULT_MAX_DEPTH, Hints};

use super::input::{self, Choice, Failures, describe};
use super::output::Output;
use super::protect::protect_code;
use crate::code::amdgpu::{self, CodeObject, Function};
use crate::code::listing::{Listing, Source, Statistics};
use crate::code::{Structured, edge_list, spirv};

#[derive(clap::Args)]
pub struct Arguments {
    /// SPIR-V; an AMDGPU code object, bundle, or HIP program or library; raw AMDGPU machine code,
    /// with --target; or a .cfg edge list
    input: PathBuf,
    /// Write here, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What to write [default: by the output's extension; spirv from SPIR-V to a file; else tree]
    #[arg(long, value_name = "FORMAT")]
    emit: Option<Format>,
    #[command(flatten)]
    choice: Choice,
    /// Print counts of blocks, loops and guards; without -o or --emit, print nothing else
    #[arg(long)]
    stats: bool,
    /// Nest selections at most this deep, and use guards beyond; loops may go deeper
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_DEPTH)]
    max_depth: u32,
    /// The reach-flag form, with a guard for each block: the same as --max-depth 0
    #[arg(long, conflicts_with = "max_depth")]
    flat: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Tree,
    Json,
    Dot,
    Spirv,
}

/// One function's share of the output.
struct Rendered {
    text: Option<String>,
    statistics: Statistics,
    time: Duration,
}

struct Job<'a> {
    arguments: &'a Arguments,
    format: Option<Format>,
    output: Output,
    failures: Failures<'a>,
    count: usize,
    unchanged: usize,
    statistics: Statistics,
    time: Duration,
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        let file = input::read(&self.input)?;
        let bytes = (*file).as_ref();
        let words = spirv::words(bytes);
        let format = self.format(words.is_some());
        let is_on_screen = self.output.is_none() && std::io::stdout().is_terminal();
        ensure!(
            format != Some(Format::Spirv) || !is_on_screen,
            "SPIR-V is binary; name a file for it with -o"
        );
        if let Some(output) = &self.output {
            let role = match format {
                Some(Format::Spirv) if words.is_some() => "the shader",
                _ => "the listing",
            };
            let mut files = Files::default();
            (files.reads(&self.input, "the shader").writes(output, role)).check()?;
            let is_listing = format != Some(Format::Spirv);
            protect_code(output, &self.input, is_listing)
                .with_context(|| output.display().to_string())?;
        }
        let mut job = Job {
            arguments: &self,
            format,
            output: Output::open(self.output.as_deref())?,
            failures: Failures::new(&self.input),
            count: 0,
            unchanged: 0,
            statistics: Statistics::default(),
            time: Duration::ZERO,
        };
        let done = match words {
            None if amdgpu::is_container(bytes) => job.amdgpu(bytes),
            None if self.choice.has_target() && input::is_raw_code(bytes) => job.amdgpu(bytes),
            _ if self.choice.has_target() => Err(anyhow!("--target is only for AMDGPU code")),
            Some(words) => words.and_then(|(words, is_big)| job.spirv(&words, is_big)),
            None => job.edge_list(bytes),
        };
        // A module is worth writing even if it defines no function.
        let done = done.and_then(|()| match format {
            Some(Format::Spirv) => Ok(()),
            _ => self.choice.check_found(job.count, &job.failures),
        });
        done.with_context(|| self.input.display().to_string())?;
        job.finish()
    }

    fn format(&self, is_spirv: bool) -> Option<Format> {
        let by_name = |path: &Path| match path.extension().and_then(|it| it.to_str()) {
            Some("json") => Format::Json,
            Some("dot" | "gv") => Format::Dot,
            Some("txt") => Format::Tree,
            Some("spv") => Format::Spirv,
            _ if is_spirv => Format::Spirv,
            _ => Format::Tree,
        };
        let chosen = self.emit.or(self.output.as_deref().map(by_name));
        chosen.or((!self.stats).then_some(Format::Tree))
    }

    fn depth(&self) -> u32 {
        if self.flat { 0 } else { self.max_depth }
    }

    fn render(&self, listing: &Listing, format: Option<Format>) -> Rendered {
        Rendered {
            text: match format {
                Some(Format::Tree) => Some(listing.tree()),
                Some(Format::Json) => Some(listing.json()),
                Some(Format::Dot) => Some(listing.dot()),
                Some(Format::Spirv) | None => None,
            },
            statistics: match self.stats {
                true => listing.statistics(),
                false => Statistics::default(),
            },
            time: listing.structured.time,
        }
    }

    fn render_kernel(
        &self,
        object: &CodeObject,
        function: &Function,
        format: Option<Format>,
    ) -> Result<Rendered> {
        let cfg = object.cfg(function)?;
        let listing = Listing {
            name: &function.name,
            source: Source::Amdgpu(object, &cfg),
            graph: &cfg.graph,
            structured: &Structured::with(&cfg.graph, &Hints::default(), self.depth())?,
        };
        Ok(self.render(&listing, format))
    }
}

impl Job<'_> {
    fn amdgpu(&mut self, bytes: &[u8]) -> Result<()> {
        let (arguments, format) = (self.arguments, self.format);
        ensure!(
            format != Some(Format::Spirv),
            "rbolt does not translate AMDGPU instructions to SPIR-V; use --emit tree, json or dot"
        );
        let objects = arguments.choice.objects(bytes, &mut self.failures)?;
        let functions: Vec<_> = (objects.par_iter())
            .flat_map_iter(|it| {
                arguments
                    .choice
                    .functions(it)
                    .into_iter()
                    .map(move |one| (it, one))
            })
            .collect();
        // In batches, so that the text for a whole library is never in memory.
        for batch in functions.chunks(1024) {
            let render = |&(object, function)| {
                (arguments.render_kernel(object, function, format))
                    .with_context(|| describe(object, function))
            };
            for result in batch.par_iter().map(render).collect::<Vec<_>>() {
                if let Some(rendered) = self.failures.note(result) {
                    self.add(rendered)?;
                }
            }
        }
        Ok(())
    }

    fn spirv(&mut self, words: &[u32], is_big_endian: bool) -> Result<()> {
        let (arguments, is_rewriting) = (self.arguments, self.format == Some(Format::Spirv));
        ensure!(
            !is_rewriting || !arguments.choice.has_kernel(),
            "a module is valid only with all its functions structured, so --kernel needs --emit tree, json or dot"
        );
        let outcome = spirv::structurize(words, arguments.depth())?;
        for function in outcome.functions {
            let function = self.failures.note(function);
            let Some(function) = function.filter(|it| arguments.choice.takes(&it.name)) else {
                continue;
            };
            (function.warnings.iter()).for_each(|warning| self.failures.say("warning", warning));
            let listing = Listing {
                name: &function.name,
                source: Source::Spirv(&function.branches),
                graph: &function.graph,
                structured: &function.structured,
            };
            let mut rendered = arguments.render(&listing, self.format);
            if function.is_unchanged {
                self.unchanged += 1;
                let counts = &mut rendered.statistics;
                (counts.structured_blocks, counts.depth) = (counts.blocks, 0);
                (counts.guards, counts.functions_with_selector) = (0, 0);
            }
            self.add(rendered)?;
        }
        let Some(mut words) = outcome.words.filter(|_| is_rewriting) else {
            return Ok(());
        };
        for word in &mut words {
            *word = if is_big_endian {
                word.to_be()
            } else {
                word.to_le()
            };
        }
        self.output.write(object::pod::bytes_of_slice(&words))
    }

    fn edge_list(&mut self, bytes: &[u8]) -> Result<()> {
        let list = edge_list::parse(bytes)?;
        if self.format == Some(Format::Spirv) {
            return self.spirv(&spirv::skeleton(&list.graph)?, false);
        }
        let listing = Listing {
            name: "main",
            source: Source::EdgeList(&list.numbers),
            graph: &list.graph,
            structured: &Structured::with(&list.graph, &Hints::default(), self.arguments.depth())?,
        };
        match self.arguments.choice.takes(listing.name) {
            true => self.add(self.arguments.render(&listing, self.format)),
            false => Ok(()),
        }
    }

    fn add(&mut self, rendered: Rendered) -> Result<()> {
        self.count += 1;
        self.statistics += rendered.statistics;
        self.time += rendered.time;
        match rendered.text {
            Some(text) if self.format == Some(Format::Json) => {
                self.output.json_item("functions", &text)
            }
            Some(text) => self.output.item("", "\n", &text),
            None => Ok(()),
        }
    }

    fn finish(mut self) -> Result<ExitCode> {
        let summary = self.summary();
        let has_failed = !self.failures.messages.is_empty();
        if has_failed && (self.count == 0 || self.format == Some(Format::Spirv)) {
            return Ok(self.failures.status());
        }
        if self.format == Some(Format::Json) {
            self.output.end_json("functions", &self.failures.messages)?;
        }
        self.output.finish()?;
        if self.arguments.stats && self.format.is_some() && self.arguments.output.is_none() {
            eprint!("{summary}");
        } else if self.arguments.stats {
            let mut screen = Output::open(None)?;
            screen.write(summary)?;
            screen.finish()?;
        }
        Ok(self.failures.status())
    }

    fn summary(&self) -> String {
        let counts = &self.statistics;
        let growth = counts.structured_blocks as f64 / counts.blocks.max(1) as f64;
        let lines = [
            ("functions", counts.functions.to_string()),
            ("  valid already", self.unchanged.to_string()),
            ("  irreducible", counts.irreducible_functions.to_string()),
            (
                "  with a selector",
                counts.functions_with_selector.to_string(),
            ),
            ("failures", self.failures.messages.len().to_string()),
            ("blocks in", counts.blocks.to_string()),
            ("  unreachable", counts.unreachable_blocks.to_string()),
            (
                "blocks out",
                format!("{} ({growth:.2}x)", counts.structured_blocks),
            ),
            ("  guards", counts.guards.to_string()),
            ("loops", counts.loops.to_string()),
            ("deepest nesting", counts.depth.to_string()),
            (
                "graph pass",
                format!("{:.2} ms", 1e3 * self.time.as_secs_f64()),
            ),
        ];
        lines
            .map(|(name, value)| format!("{name:19}{value}\n"))
            .concat()
    }
}
