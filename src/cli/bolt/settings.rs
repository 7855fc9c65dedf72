//! What an llvm-bolt command line asks for.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser, ValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};

use super::table::{self, Effect, Flag, Takes};
use super::words;
use crate::cli::optimize::pattern;
use crate::counts::Leniency;
use crate::order::{Scoring, SplitStrategy};

pub struct Settings(ArgMatches);

fn argument(flag: Flag) -> Arg {
    let choices = |choices: &'static [&'static str]| match choices {
        [] => value_parser!(OsString),
        _ => ValueParser::from(PossibleValuesParser::new(choices).map(OsString::from)),
    };
    let optional = |argument: Arg| {
        argument
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
    };
    let argument = Arg::new(flag.name)
        .long(flag.name)
        .value_name("VALUE")
        .action(ArgAction::Append);
    match flag.takes {
        Takes::Switch => optional(argument)
            .value_parser(BoolishValueParser::new().map(|is_on| OsString::from(is_on.to_string()))),
        Takes::Value if matches!(flag.name, "v" | "thread-count") => argument
            .value_parser(value_parser!(u16).map(|number| OsString::from(number.to_string()))),
        Takes::Value if flag.name == "max-samples" => argument
            .value_parser(value_parser!(u64).map(|number| OsString::from(number.to_string()))),
        Takes::Value => argument.value_parser(choices(&[])),
        Takes::Choice(list) => argument.value_parser(choices(list)),
        Takes::OptionalChoice(list) => optional(argument).value_parser(choices(list)),
    }
}

/// Scripts search this for `=cdsort` and the like, to learn what they may ask for.
pub fn help() -> String {
    let mut text = "OPTIONS:\n".to_owned();
    for flag in table::flags() {
        let meaning = match flag.effect {
            Effect::Applied(meaning) => meaning.to_owned(),
            Effect::Implied(["true"]) => "always so".to_owned(),
            Effect::Implied(values) => format!("always {}; other values are ignored", values[0]),
            Effect::Ignored => "ignored".to_owned(),
            Effect::Refused(reason) => format!("refused: {reason}"),
        };
        let value = if flag.needs_value() { "=<value>" } else { "" };
        let _ = writeln!(text, "  --{:<40} - {meaning}", flag.name.to_owned() + value);
        if let Takes::Choice(choices) | Takes::OptionalChoice(choices) = flag.takes {
            text.extend(choices.iter().map(|choice| format!("    ={choice}\n")));
        }
    }
    text
}

pub fn normalize(words: Vec<OsString>) -> Vec<OsString> {
    let mut words = words::normalize(words, |name| {
        table::find(name).is_some_and(|flag| flag.needs_value())
    });
    // To LLVM an empty value is none, which a script's unset variable gives: `-icf=$MODE`.
    for word in words.iter_mut().take_while(|word| *word != "--") {
        let name = (word.to_str()).and_then(|word| word.strip_prefix("--")?.strip_suffix('='));
        if let Some(flag) = name.and_then(table::find).filter(|it| !it.needs_value()) {
            *word = format!("--{}", flag.name).into();
        }
    }
    words
}

/// A comma in brackets, as in `f{1,2}`, belongs to its expression.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0u32;
    list.split(move |character| {
        match character {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && depth == 0
    })
}

impl Settings {
    /// `words` are normalized. Ends the process if they are wrong.
    pub fn parse(tool: &'static str, words: Vec<OsString>) -> Self {
        let input = Arg::new("input")
            .value_name("APP")
            .value_parser(value_parser!(PathBuf));
        let command = Command::new(tool)
            .no_binary_name(true)
            .override_usage(format!("{tool} APP -o OUT [OPTIONS]"))
            .arg(input)
            .args(table::flags().map(argument));
        Self(command.get_matches_from(words))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &OsString> {
        self.0.get_many(name).into_iter().flatten()
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.all(name).last()?.to_str()
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.text(name)?.parse().ok()
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        let path = self.all(name).last().filter(|path| !path.is_empty());
        path.map(PathBuf::from)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text(name) == Some("true")
    }

    pub fn is_off(&self, name: &str) -> bool {
        matches!(self.text(name), Some("false" | "0"))
    }

    pub fn input(&self) -> Option<PathBuf> {
        self.0.get_one("input").cloned()
    }

    pub fn profiles(&self) -> Vec<PathBuf> {
        let paths = ["data", "b", "p", "perfdata"].map(|name| self.all(name));
        let paths = paths.into_iter().flatten().filter(|path| !path.is_empty());
        paths.map(PathBuf::from).collect()
    }

    pub fn leniency(&self) -> Leniency {
        Leniency {
            ignores_build_id: self.is_on("ignore-build-id"),
            most_samples: self.text("max-samples").and_then(|text| text.parse().ok()),
            allows_other_files: true,
        }
    }

    pub fn split_strategy(&self) -> Option<SplitStrategy> {
        match self.text("split-strategy") {
            _ if self.is_off("split-functions") => Some(SplitStrategy::None),
            Some("profile2") => Some(SplitStrategy::Profile2),
            Some("cdsplit") => Some(SplitStrategy::CdSplit),
            _ => None,
        }
    }

    /// CDSplit's constants have the same names in rbolt.
    pub fn scoring_options(&self) -> impl Iterator<Item = String> {
        ["jump-power", "call-power", "call-scale"]
            .into_iter()
            .filter_map(|name| Some(format!("--{name}={}", self.all(name).last()?.display())))
    }

    /// Ends the process if one is out of range.
    pub fn scoring(&self) -> clap::error::Result<Scoring> {
        let command = Scoring::augment_args(Command::new("llvm-bolt").no_binary_name(true));
        Scoring::from_arg_matches(&command.get_matches_from(self.scoring_options()))
    }

    pub fn threads(&self) -> Option<usize> {
        let one = self.is_on("no-threads").then_some(1);
        one.or(self.number("thread-count").filter(|&count| count != 0))
    }

    pub fn shows_times(&self) -> bool {
        self.is_on("time-rewrite") || self.number("v").is_some_and(|level| level != 0)
    }

    pub fn skipped_functions(&self) -> anyhow::Result<Vec<String>> {
        let mut patterns = Vec::new();
        let mut add = |text: &str| {
            if !text.trim().is_empty() {
                patterns.push(pattern(text.trim()).map_err(|cause| anyhow!("`{text}`: {cause}"))?);
            }
            anyhow::Ok(())
        };
        for list in self.all("skip-funcs") {
            let list = list.to_string_lossy();
            split_list(&list)
                .try_for_each(&mut add)
                .context("-skip-funcs")?;
        }
        for path in self.all("skip-funcs-file").filter(|path| !path.is_empty()) {
            let text = words::read_text(path)?;
            String::from_utf8_lossy(&text)
                .split(['\n', '\r'])
                .try_for_each(&mut add)
                .with_context(|| path.display().to_string())?;
        }
        Ok(patterns)
    }

    /// Lists the options that change nothing, or fails on one that can't be left out.
    pub fn review(&self) -> anyhow::Result<()> {
        let mut ignored = Vec::new();
        for Flag { name, effect, .. } in table::flags() {
            let Some(value) = self.all(name).last().map(|value| value.to_string_lossy()) else {
                continue;
            };
            let is_ignored = match effect {
                Effect::Applied(_) => name == "split-strategy" && self.split_strategy().is_none(),
                Effect::Implied(values) => !values.contains(&&*value),
                Effect::Refused(reason) if value != "false" => bail!("-{name}: {reason}"),
                Effect::Ignored | Effect::Refused(_) => true,
            };
            ignored.extend(is_ignored.then(|| match &*value {
                "true" => format!("-{name}"),
                _ => format!("-{name}={value}"),
            }));
        }
        if !ignored.is_empty() {
            crate::cli::note(&format!("ignored {}", ignored.join(" ")));
        }
        Ok(())
    }
}
