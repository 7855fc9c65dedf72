//! The shape of the source that `docs/architecture.md` describes: imports point down, and what knows an instruction
//! set stays in that set's folders.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// From the lowest. A module may use only those in the lines above its own.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["elf"],
    &["unwind"],
    &["ir"],
    &["arch"],
    &["lift", "write"],
    &["counts"],
    &["improve", "order"],
    &["dwarf", "emit"],
    &["instrument"],
    &["measure", "report", "verify"],
    &["driver"],
    &["cli"],
];

/// All that the verifier may share with the code that it checks. None of it is analysis.
const VERIFIER_MAY_USE: &str =
    r"^(verify|base::error|ir::address_map|elf::(MappedFile|RBOLT_NOTE|[A-Z_]+_SECTION))\b";

/// Each has a folder for each instruction set, and lists them in its `mod.rs`.
const SEAMS: [&str; 2] = ["arch", "verify/isa"];

const MOST_LOOSE_FILES: usize = 5;

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each file's name within `src/`, and its text.
fn sources() -> Vec<(String, String)> {
    let (mut open, mut found) = (vec![source_folder()], Vec::new());
    while let Some(path) = open.pop() {
        if path.is_dir() {
            open.extend(fs::read_dir(path).unwrap().map(|it| it.unwrap().path()));
        } else {
            let name = path.strip_prefix(source_folder()).unwrap().display();
            found.push((name.to_string(), fs::read_to_string(&path).unwrap()));
        }
    }
    assert!(found.len() > 100);
    found
}

fn without_comments(text: &str) -> String {
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    lines.collect::<Vec<_>>().join("\n")
}

/// The paths from the crate's root that a file names, with one level of braces expanded.
fn paths_in(name: &str, text: &str) -> Vec<String> {
    let module: Vec<_> = name
        .trim_end_matches(".rs")
        .trim_end_matches("/mod")
        .split('/')
        .collect();
    let path = Regex::new(r"\b(crate::|(?:super::)+)((?:\w+::)*)(\w+|\{[^;]*\})").unwrap();
    let nested = Regex::new(r"::\{[^{}]*\}").unwrap();
    let (own, tests) = text.split_once("\nmod tests {").unwrap_or((text, ""));
    let mut paths = Vec::new();
    for (code, depth) in [(own, module.len()), (tests, module.len() + 1)] {
        for found in path.captures_iter(code) {
            let kept = match &found[1] {
                "crate::" => 0,
                ups => depth.saturating_sub(ups.len() / "super::".len()),
            };
            let start: String = module
                .iter()
                .take(kept)
                .map(|part| format!("{part}::"))
                .collect();
            let ends = nested.replace_all(&found[3], "");
            let ends = ends
                .split(['{', '}', ','])
                .map(str::trim)
                .filter(|end| !end.is_empty());
            paths.extend(ends.map(|end| format!("{start}{}{end}", &found[2])));
        }
    }
    paths
}

fn upward_imports(name: &str, text: &str) -> Vec<String> {
    let Some((own, _)) = name.split_once('/') else {
        return Vec::new();
    };
    let height = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let own_height = height(own).unwrap_or_else(|| panic!("give src/{own} a place in LAYERS"));
    let verifier_may_use = Regex::new(VERIFIER_MAY_USE).unwrap();
    let is_allowed = |path: &String| match path.split("::").next().unwrap() {
        _ if own == "verify" => verifier_may_use.is_match(path),
        used => used == own || height(used).is_some_and(|height| height < own_height),
    };
    let mut paths = paths_in(name, &without_comments(text));
    paths.retain(|path| !is_allowed(path));
    paths
}

fn instruction_set_leaks(name: &str, text: &str) -> Vec<String> {
    let within_seam = SEAMS
        .iter()
        .find_map(|seam| name.strip_prefix(seam)?.strip_prefix('/'));
    if within_seam.is_some_and(|rest| rest.contains('/')) {
        return Vec::new();
    }
    let mut patterns = vec![
        r"\biced_x86\b",
        r"\bR_(X86_64|AARCH64)_",
        r"gimli::(X86_64|AArch64)",
        // A page's size, under its name or bare.
        r"(const|static) \w*PAGE\w*: *[ui]",
        r"[pP](age|AGE).*\b(4_?096|16_?384|65_?536|0x4000|0x1_?0000|1 << 1[246]|(4|16|64) << 10|2 << 20)\b",
        r"\b0x(1000|fff)\b",
        r"(multiple_of\(|[%/&] !?)409[56]\b",
    ];
    patterns.extend((within_seam != Some("mod.rs")).then_some(r"\b(x86_64|aarch64)::"));
    let leak = Regex::new(&patterns.join("|")).unwrap();
    let code = without_comments(text.split("\n#[cfg(test)]\nmod tests {").next().unwrap());
    code.lines()
        .filter(|line| leak.is_match(line))
        .map(|line| line.trim().to_owned())
        .collect()
}

fn assert_none(faults_of: fn(&str, &str) -> Vec<String>) {
    let mut faults = Vec::new();
    for (name, text) in sources() {
        faults.extend(
            faults_of(&name, &text)
                .iter()
                .map(|fault| format!("src/{name}: {fault}")),
        );
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn imports_point_down() {
    assert_none(upward_imports);
}

#[test]
fn instruction_sets_stay_in_their_folders() {
    assert_none(instruction_set_leaks);
}

#[test]
fn few_files_lie_loose() {
    let loose: Vec<_> = sources()
        .into_iter()
        .map(|(name, _)| name)
        .filter(|name| !name.contains('/'))
        .collect();
    assert!(loose.len() <= MOST_LOOSE_FILES, "{loose:?}");
}

#[test]
fn every_way_of_importing_upward_is_seen() {
    for (name, text) in [
        ("lift/scan.rs", "use crate::emit::Linked;"),
        ("lift/scan.rs", "use crate::{elf::{Binary, LE}, order};"),
        ("lift/scan.rs", "let options = crate::Options::default();"),
        ("lift/scan.rs", "use super::super::driver;"),
        ("lift/mod.rs", "use super::driver;"),
        ("order/mod.rs", "use crate::improve::improve;"),
        ("verify/walk.rs", "use crate::lift::Program;"),
        ("verify/walk.rs", "use crate::elf::{Binary, MappedFile};"),
    ] {
        assert_eq!(upward_imports(name, text).len(), 1, "{name}: {text}");
    }
}

#[test]
fn every_kind_of_leak_is_seen() {
    for text in [
        "use iced_x86::Decoder;",
        "kind == elf::R_X86_64_RELATIVE",
        "const PAGE_SIZE: u64 = 1 << 13;",
        "let page_size = 4096;",
        "end.next_multiple_of(4096)",
        "address & !0xfff",
        "use crate::arch::x86_64::X86_64;",
    ] {
        for name in ["emit/link.rs", "arch/decode.rs", "verify/form.rs"] {
            assert_eq!(instruction_set_leaks(name, text), [text], "{name}");
        }
        assert!(instruction_set_leaks("arch/x86_64/abi.rs", text).is_empty());
    }
}
