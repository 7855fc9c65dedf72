//! Profiles from end to end: instrumenting, training, sampling, converting, and using them on other builds.

#[path = "../common/mod.rs"]
mod common;
mod converting;
mod counts;
mod inputs;
mod processes;
mod sampling;
mod stale;
mod stored;
mod training;

use std::collections::BTreeMap;

use common::{Folder, stderr};

/// Counts by source and target, each a function's name and an offset.
type Records = BTreeMap<[(String, u64); 2], u64>;

fn records(folder: &Folder, fdata: &str) -> Records {
    let mut records = Records::new();
    for line in String::from_utf8(folder.read(fdata)).unwrap().lines() {
        let fields: Vec<_> = line.split(' ').collect();
        let place = |at: usize| {
            let offset = u64::from_str_radix(fields[at + 1], 16).unwrap();
            (fields[at].to_owned(), offset)
        };
        *records.entry([place(1), place(4)]).or_default() += fields[7].parse::<u64>().unwrap();
    }
    records
}

/// What `profile` says of `program`.
fn converted(folder: &Folder, profile: &str, program: &str) -> Records {
    folder.shell(&format!(
        "rbolt profile convert {profile} --binary {program} -o converted.fdata"
    ));
    records(folder, "converted.fdata")
}

fn calls_to(records: &Records, function: &str) -> u64 {
    let is_call = |[_, (name, offset)]: &[(String, u64); 2]| {
        name.split('/').next() == Some(function) && *offset == 0
    };
    let calls = records.iter().filter(|(places, _)| is_call(places));
    calls.map(|(_, count)| count).sum()
}

/// A folder with `ticks.c` as `app`, and that instrumented as `counting`, which counts in `profile`.
fn ticks(flags: &str) -> Folder {
    let folder = Folder::new();
    let flags = format!("-O2 -pthread {flags}");
    folder.compile("gcc", "tests/profiles/ticks.c", &flags, "app");
    folder.shell("rbolt instrument app -o counting --profile-dir profile");
    folder
}

/// Builds `exact.s` as `app`, and gives the counts that it states.
fn exact(folder: &Folder, flags: &str) -> Records {
    // The long name gives the first segment the size that it has in a real program.
    let flags = format!("-nostdlib -Wl,-e,_start,-soname,{:x<400} {flags}", "");
    folder.compile("gcc", "tests/profiles/exact.s", &flags, "app");
    let listing = folder.shell(&format!(
        "gcc exact.s {flags} -Wa,-L -Wl,--discard-none -o labelled; nm -n labelled | grep -i ' t '"
    ));
    let symbols: Vec<_> = listing
        .lines()
        .map(|line| (u64::from_str_radix(&line[..16], 16).unwrap(), &line[19..]))
        .collect();
    let place = |label: &str| {
        let &(address, _) = symbols.iter().find(|symbol| symbol.1 == label).unwrap();
        let is_owner = |symbol: &&(u64, &str)| symbol.0 <= address && !symbol.1.starts_with(".L");
        let (start, function) = symbols.iter().rfind(is_owner).unwrap();
        (function.to_string(), address - start)
    };
    let stated = include_str!("exact.s").lines().filter_map(|line| {
        let words: Vec<_> = line.split_once("#= ")?.1.split(' ').collect();
        Some((
            [place(words[0]), place(words[1])],
            words[2].parse().unwrap(),
        ))
    });
    stated.collect()
}

/// Without the numbers of local names, and without what the kernel or a block's end alone explains.
fn explicit(records: Records) -> Records {
    let plain = |(name, offset): (String, u64)| (name.replace("/1", ""), offset);
    let is_implied = |[from, to]: &[(String, u64); 2]| {
        from.0 == "[unknown]" || (from.0 == "_start" && from.1 < to.1 && to.1 == 5)
    };
    let renamed = records
        .into_iter()
        .map(|(places, count)| (places.map(plain), count));
    renamed.filter(|(places, _)| !is_implied(places)).collect()
}

/// What a script that must succeed writes to standard error.
#[track_caller]
fn warnings(folder: &Folder, script: &str) -> String {
    let output = folder.try_shell(script);
    assert!(output.status.success(), "`{script}`: {}", stderr(&output));
    stderr(&output)
}
