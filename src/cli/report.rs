//! `--report` and the options that go with it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::base::output::{create_output, finish_output};
use crate::report::application::ApplicationReport;
use crate::report::{Detail, Limit, Pattern, Report};
use rbolt_common::files::Files;
use rbolt_common::output_file::OutputFile;
use rbolt_common::text::printable;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Explain the splits: on the terminal, or in FILE (.html, .json); repeatable
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "-", value_parser = report_place)]
    report: Vec<Place>,
    /// Put the code of the N hottest functions in FILE, or of `all` [default: up to 200]
    #[arg(long, value_name = "N", requires = "report", value_parser = limit)]
    report_limit: Option<Limit>,
    /// Show the blocks, code and split scores of the functions with this name, address or regular expression
    #[arg(long, value_name = "NAME")]
    report_function: Option<Pattern>,
    /// Write those functions' control-flow graphs to FILE (.dot), for Graphviz
    #[arg(long, value_name = "FILE", requires = "report_function", value_parser = graph_place)]
    report_dot: Option<Place>,
}

#[derive(Clone)]
enum Place {
    Terminal,
    File(Format, PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Html,
    Json,
    Dot,
}

/// Going by the extension also keeps a slip from overwriting a program or a profile.
fn place(text: &str, formats: &[(&str, Format)]) -> Option<Place> {
    let extension = Path::new(text).extension()?;
    let &(_, format) = (formats.iter()).find(|(known, _)| extension.eq_ignore_ascii_case(known))?;
    Some(Place::File(format, text.into()))
}

fn report_place(text: &str) -> Result<Place, &'static str> {
    let formats = [
        ("html", Format::Html),
        ("htm", Format::Html),
        ("json", Format::Json),
    ];
    match text {
        "-" => Ok(Place::Terminal),
        _ => place(text, &formats).ok_or("its name must end in .html or .json"),
    }
}

fn graph_place(text: &str) -> Result<Place, &'static str> {
    place(text, &[("dot", Format::Dot), ("gv", Format::Dot)])
        .ok_or("its name must end in .dot or .gv")
}

fn limit(text: &str) -> Result<Limit, &'static str> {
    match text {
        "all" => Ok(Limit::Functions(usize::MAX)),
        _ => {
            (text.parse().map(Limit::Functions)).map_err(|_| "give a number of functions, or `all`")
        }
    }
}

/// Where the reports go.
pub struct Destinations {
    files: Vec<(Format, OutputFile, PathBuf)>,
    is_on_terminal: bool,
}

impl Arguments {
    /// Called before the run, so that a bad path fails before there is an output.
    pub fn open(&self) -> anyhow::Result<(Destinations, Detail)> {
        let has_file = (self.report.iter()).any(|place| matches!(place, Place::File(..)));
        let detail = Detail {
            is_summary_only: self.report.is_empty() && self.report_function.is_none(),
            limit: match has_file {
                true => self.report_limit.unwrap_or(Limit::Usual),
                false => Limit::default(),
            },
            pattern: self.report_function.clone(),
        };
        let mut destinations = Destinations {
            files: Vec::new(),
            is_on_terminal: false,
        };
        for place in self.report.iter().chain(&self.report_dot).cloned() {
            match place {
                Place::Terminal => destinations.is_on_terminal = true,
                Place::File(format, path) => {
                    destinations
                        .files
                        .push((format, create_output(&path)?, path))
                }
            }
        }
        Ok((destinations, detail))
    }
}

impl Destinations {
    pub fn add_to(&self, files: &mut Files) {
        for (_, _, path) in &self.files {
            files.writes(path, "the report");
        }
    }

    pub fn write(self, report: &Report) -> anyhow::Result<()> {
        for (format, file, path) in self.files {
            if format == Format::Dot && !report.has_graphs() {
                super::warn(&format!(
                    "{}: not written, as no optimized function matches",
                    path.display()
                ));
                continue;
            }
            write_file(report, format, file.file())
                .with_context(|| format!("{}: can't write it", path.display()))?;
            finish_output(file, &path)?;
        }
        if self.is_on_terminal {
            super::print(|out| report.write_splits(out).and_then(|()| writeln!(out)))?;
        }
        Ok(super::print(|out| report.write_requested(out))?)
    }

    /// A report's temporary file would become a part of the folder.
    pub fn check_outside<'f>(&self, folders: impl Iterator<Item = &'f Path>) -> anyhow::Result<()> {
        for folder in folders.filter_map(|it| it.canonicalize().ok()) {
            for (_, file, path) in &self.files {
                let is_inside = file.temporary_path().canonicalize()?.starts_with(&folder);
                anyhow::ensure!(
                    !is_inside,
                    "{}: a report can't lie inside the application; choose another place",
                    path.display()
                );
            }
        }
        Ok(())
    }

    /// A page has those of the files in a folder beside it.
    pub fn write_application(self, whole: &ApplicationReport) -> anyhow::Result<()> {
        let reports = || {
            (whole.files.iter().enumerate())
                .filter_map(|(rank, it)| Some((rank, &it.path, it.report.as_ref()?)))
        };
        for (format, file, path) in self.files {
            let pages = path.with_extension("files");
            let page_of = |rank: usize| pages.join(format!("{}.html", rank + 1));
            let mut out = BufWriter::new(file.file());
            let written = match format {
                Format::Json => serde_json::to_writer(&mut out, whole)
                    .map_err(io::Error::from)
                    .and_then(|()| writeln!(out)),
                Format::Dot => reports()
                    .filter(|it| it.2.has_graphs())
                    .try_for_each(|it| it.2.write_dot(&mut out)),
                Format::Html => {
                    std::fs::create_dir_all(&pages)
                        .with_context(|| format!("{}: can't make it", pages.display()))?;
                    for (rank, _, report) in reports() {
                        let page = create_output(&page_of(rank))?;
                        write_file(report, format, page.file())
                            .with_context(|| format!("{}: can't write in it", pages.display()))?;
                        finish_output(page, &page_of(rank))?;
                    }
                    let link = |rank| {
                        page_of(rank)
                            .strip_prefix(path.with_file_name(""))
                            .unwrap_or(&pages)
                            .display()
                            .to_string()
                    };
                    out.write_all(whole.to_html(link).as_bytes())
                }
            };
            (written.and_then(|()| out.flush()))
                .with_context(|| format!("{}: can't write it", path.display()))?;
            drop(out);
            finish_output(file, &path)?;
        }
        for (_, name, report) in reports() {
            if self.is_on_terminal {
                let name = printable(name);
                super::print(|out| {
                    writeln!(out, "{name}")
                        .and_then(|()| report.write_splits(out))
                        .and_then(|()| writeln!(out))
                })?;
            }
            super::print(|out| report.write_requested(out))?;
        }
        Ok(())
    }
}

fn write_file(report: &Report, format: Format, file: &File) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    match format {
        Format::Html => report.write_html(&mut out)?,
        Format::Json => report.write_json(&mut out)?,
        Format::Dot => report.write_dot(&mut out)?,
    }
    out.flush()
}

/// Takes `--report FILE` as `--report=FILE` where the name shows that it is neither a program nor an option.
pub fn join_file(mut words: Vec<OsString>) -> Vec<OsString> {
    let is_split = |pair: &[OsString]| {
        let ending = Path::new(&pair[1]).extension();
        let is_option = pair[1].as_encoded_bytes().starts_with(b"-");
        pair[0] == "--report"
            && !is_option
            && ending.is_some_and(|ending| ending == "json" || ending == "html")
    };
    while let Some(index) = words.windows(2).position(is_split) {
        let file = words.remove(index + 1);
        words[index].extend([OsString::from("="), file]);
    }
    words
}
