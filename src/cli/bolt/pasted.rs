//! llvm-bolt's options on rbolt's own command line.

use std::ffi::OsString;

use clap::{Arg, Command, ValueEnum};

use super::settings::{self, Settings};
use super::{table, words};

/// Whether the options ask for something that only [`Tool::LlvmBolt`](super::Tool) does.
pub fn needs_llvm_bolt(words: &[OsString]) -> bool {
    let mut names = words.iter().filter_map(|word| words::option_name(word));
    names.any(|(name, _)| matches!(name, "instrument" | "aggregate-only" | "w"))
}

/// Turns llvm-bolt's options among `words` into those of `own`, the command that optimizes.
pub fn translate(words: Vec<OsString>, own: &Command) -> anyhow::Result<Vec<OsString>> {
    let (mut kept, foreign) = separate(words, own);
    if foreign.is_empty() {
        return Ok(kept);
    }
    let settings = Settings::parse("rbolt", settings::normalize(foreign));
    settings.review()?;
    let mut options = Vec::new();
    let mut add = |name: &str, value: OsString| {
        options.push(OsString::from_iter([format!("--{name}=").into(), value]));
    };
    for profile in settings.profiles() {
        add("data", profile.into());
    }
    for pattern in settings.skipped_functions()? {
        add("skip-funcs", pattern.into());
    }
    if let Some(output) = settings.path("o") {
        add("output", output.into());
    }
    if let Some(value) = settings
        .split_strategy()
        .and_then(|strategy| strategy.to_possible_value())
    {
        add("split-strategy", value.get_name().into());
    }
    if let Some(count) = settings.threads() {
        add("threads", count.to_string().into());
    }
    let leniency = settings.leniency();
    if let Some(count) = leniency.most_samples {
        add("max-samples", count.to_string().into());
    }
    options.extend(settings.scoring_options().map(OsString::from));
    let switches = [
        ("--hugify", settings.is_on("hugify")),
        ("--ignore-build-id", leniency.ignores_build_id),
        ("--time", settings.shows_times()),
        (
            "--no-debug-update",
            settings.is_off("update-debug-sections"),
        ),
    ];
    for (switch, is_on) in switches {
        if is_on && !kept.iter().any(|word| word == switch) {
            options.push(switch.into());
        }
    }
    options.append(&mut kept);
    Ok(options)
}

/// rbolt's own words, and llvm-bolt's.
fn separate(words: Vec<OsString>, own: &Command) -> (Vec<OsString>, Vec<OsString>) {
    let find = |is_wanted: &dyn Fn(&Arg) -> bool| own.get_arguments().find(|own| is_wanted(own));
    let (mut words, mut kept, mut foreign) = (words.into_iter().peekable(), Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        let Some((name, has_value)) = words::option_name(&word) else {
            let is_last_option = word == "--";
            kept.extend((!word.is_empty()).then_some(word));
            if is_last_option {
                kept.extend(words.by_ref());
            }
            continue;
        };
        let is_long = word.as_encoded_bytes().starts_with(b"--");
        let own = match is_long {
            true => find(&|own| own.get_long() == Some(name)),
            false => find(&|own| own.get_short().is_some_and(|short| name.starts_with(short))),
        };
        let flag = table::find(name);
        let value = if has_value { Some(&word) } else { words.peek() };
        let is_list = name == "skip-funcs"
            && value.is_some_and(|value| value.as_encoded_bytes().contains(&b','));
        // Where both know an option, llvm-bolt's is meant if only it can be written so.
        let is_foreign = match (own, flag) {
            (Some(own), Some(_)) => {
                is_list
                    || (!is_long && name.len() > 1)
                    || (has_value && !own.get_action().takes_values())
            }
            (Some(_), None) => false,
            (None, flag) => flag.is_some() || (!is_long && name.len() > 1),
        };
        let needs_value = match is_foreign {
            true => flag.is_some_and(|flag| flag.needs_value()),
            false => own.is_some_and(|own| {
                (is_long || name.len() == 1)
                    && own.get_action().takes_values()
                    && !own.is_require_equals_set()
            }),
        };
        let side = if is_foreign { &mut foreign } else { &mut kept };
        side.push(word);
        if needs_value && !has_value {
            side.extend(words.next());
        }
    }
    (kept, foreign)
}
