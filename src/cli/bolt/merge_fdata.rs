//! `merge-fdata`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use clap::{Parser, ValueEnum};
use rbolt_profile::cpu::fdata::{self, Fdata};

use crate::base::output::{create_output, finish_output};
use crate::cli::{print, warn};
use crate::counts::{Format, Sources};
use rbolt_common::files::Files;
use rbolt_common::text::printable;

pub const HELP: &str = "\
USAGE: merge-fdata [OPTIONS] FILE...

Adds up fdata files, YAML profiles and the files of instrumented programs, and writes fdata.

OPTIONS:
  -o <file>       - where to write the result [default: standard output]
  -q              - write nothing to standard output
  --print=<value> - list the functions on standard error
    =none
    =exec         - by how often they were called
    =branches     - by how many of their branches ran
";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Ranking {
    None,
    Exec,
    Branches,
}

#[derive(Parser)]
#[command(
    name = "merge-fdata",
    no_binary_name = true,
    args_override_self = true,
    override_usage = "merge-fdata [OPTIONS] FILE..."
)]
struct Arguments {
    #[arg(value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    #[arg(long = "o", value_name = "FILE")]
    output: Option<PathBuf>,
    #[arg(long = "q", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    is_quiet: Option<bool>,
    #[arg(long, value_enum, default_value_t = Ranking::None)]
    print: Ranking,
}

pub fn normalize(words: Vec<OsString>) -> Vec<OsString> {
    super::words::normalize(words, |name| matches!(name, "o" | "print"))
}

pub fn run(words: Vec<OsString>, mut files: Files) -> anyhow::Result<()> {
    let arguments = Arguments::parse_from(words);
    let output = arguments
        .output
        .filter(|path| path != "-" && path != "/dev/stdout");
    if let Some(output) = &output {
        let sources = Sources::of(&arguments.inputs, &[]);
        sources.add_to(&mut files, Format::Fdata);
        files.writes(output, Format::Fdata.role()).check()?;
    }
    let file = output.as_deref().map(create_output).transpose()?;
    let mut warnings = Vec::new();
    let data = crate::counts::merge(&arguments.inputs, &mut warnings)?;
    warnings.iter().for_each(|warning| warn(warning));
    match file.zip(output) {
        Some((file, path)) => {
            fdata::write(&data, file.file())
                .with_context(|| format!("{}: can't write it", path.display()))?;
            finish_output(file, &path)?;
        }
        None if arguments.is_quiet == Some(true) => {}
        None => print(|out| fdata::write(&data, out)).context("can't write the profile")?,
    }
    let count = arguments.inputs.len();
    writeln!(io::stderr(), "Profile from {count} files merged.")?;
    if arguments.print != Ranking::None {
        rank(&data, arguments.print)?;
    }
    Ok(())
}

fn rank(data: &Fdata, ranking: Ranking) -> io::Result<()> {
    let mut rows: Vec<_> = data.names.iter().map(|name| (0u64, name)).collect();
    for branch in &data.branches {
        let function = match ranking {
            Ranking::Exec => branch.to.name.filter(|_| branch.to.offset == 0),
            _ => (branch.from.name).filter(|_| branch.from.name == branch.to.name),
        };
        if let Some((sum, _)) = function.map(|function| &mut rows[function as usize]) {
            *sum = sum.saturating_add(branch.count);
        }
    }
    rows.retain(|&(count, _)| count != 0);
    rows.sort_by_key(|&(count, _)| std::cmp::Reverse(count));
    let mut out = io::BufWriter::new(io::stderr());
    for (count, name) in rows {
        writeln!(
            out,
            "{} : {count}",
            printable(&String::from_utf8_lossy(name))
        )?;
    }
    out.flush()
}
