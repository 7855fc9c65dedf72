//! A program in `cases/`, and what its `//@ key: value` lines ask for. docs/testing.md lists the keys.

use std::fs;
use std::process::Output;
use std::sync::Arc;

use crate::architecture::Architecture;
use crate::common::address_map::Origin;
use crate::common::{Folder, project_path, stderr, stdout};
use crate::inspect::{self, Elf};
use crate::matrix::{AXES, Row};

const KEYS: &[&str] = &[
    "flags",
    "library",
    "build",
    "moved",
    "alone",
    "stays",
    "check",
    "refused",
    "architecture",
    "x86-64 only",
];

pub struct Case {
    pub name: String,
    text: String,
}

pub fn all() -> Vec<Arc<Case>> {
    let mut paths: Vec<_> = fs::read_dir(project_path("tests/programs/cases"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    let read = |path: &std::path::PathBuf| {
        let case = Case {
            name: path.file_name().unwrap().to_str().unwrap().to_owned(),
            text: fs::read_to_string(path).unwrap(),
        };
        for (key, _) in case.header() {
            let is_known = KEYS.contains(&key) || AXES.iter().any(|&(axis, _)| axis == key);
            assert!(is_known, "{}: no key is named {key}", case.name);
        }
        Arc::new(case)
    };
    paths.iter().map(read).collect()
}

impl Case {
    fn header(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self
            .text
            .lines()
            .filter_map(|line| line.strip_prefix("//@ "));
        lines
            .map(|line| line.split_once(':').expect("key: value"))
            .map(|(key, value)| (key, value.trim()))
    }

    fn lines(&self, key: &str) -> impl Iterator<Item = &str> {
        self.header()
            .filter(move |&(found, _)| found == key)
            .map(|(_, value)| value)
    }

    /// The values to which the header narrows an axis.
    pub fn values(&self, axis: &str) -> Option<Vec<&str>> {
        let line = self.lines(axis).next()?;
        Some(
            line.split(if axis == "each" { '|' } else { ' ' })
                .map(str::trim)
                .collect(),
        )
    }

    /// Leaves out the `values` that have flags which `architecture` lacks.
    pub fn possible_on<'v>(
        &self,
        architecture: Architecture,
        mut values: Vec<&'v str>,
    ) -> Vec<&'v str> {
        let lacking = self
            .values("x86-64 only")
            .filter(|_| architecture != Architecture::X86_64);
        values.retain(|value| !(lacking.iter().flatten()).any(|flag| value.contains(flag)));
        values
    }

    /// The lines of `key` that hold for `row`. One may start with conditions: `[gcc !O0] rest`.
    fn lines_for<'c>(&'c self, key: &'c str, row: &'c Row) -> impl Iterator<Item = &'c str> {
        let has = |value: &str| {
            value == row.architecture.name() || AXES.iter().any(|(axis, _)| row.get(axis) == value)
        };
        let holds = move |condition: &str| {
            condition
                .strip_prefix('!')
                .map_or(has(condition), |value| !has(value))
        };
        self.lines(key).filter_map(move |line| {
            match line
                .strip_prefix('[')
                .and_then(|rest| rest.split_once("] "))
            {
                Some((conditions, rest)) => conditions.split(' ').all(holds).then_some(rest),
                None => Some(line),
            }
        })
    }

    fn words<'c>(&'c self, key: &'c str, row: &'c Row) -> impl Iterator<Item = &'c str> {
        self.lines_for(key, row).flat_map(str::split_whitespace)
    }

    /// Builds `full/app` and any libraries beside it.
    fn build(&self, folder: &Folder, row: &Row) {
        let compiler = match (row.get("compiler"), self.name.ends_with(".cpp")) {
            ("gcc", true) => "g++",
            ("clang", true) => "clang++",
            (compiler, _) => compiler,
        };
        let compiler = row.architecture.tool(compiler);
        // The cross GCC finds only GNU's linkers.
        let linking = match row.architecture {
            Architecture::X86_64 => "gcc".to_owned(),
            other => other.tool(row.get("compiler")),
        };
        let flags = self.words("flags", row).collect::<Vec<_>>().join(" ");
        let mut steps: Vec<_> = self.lines_for("build", row).map(str::to_owned).collect();
        if steps.is_empty() {
            let mut libraries = "";
            if let Some(flags) = self.lines_for("library", row).next() {
                steps.push(format!(
                    "$CC -fPIC -shared -DLIBRARY $SOURCE {flags} -o libcase.so"
                ));
                libraries = "-L. -lcase";
            }
            steps.push(match row.get("link") {
                // The start-up code finds `main` in the library.
                "shared" => format!("$CC $LINK $SOURCE {libraries} -o libmain.so; {linking} -fuse-ld=$LINKER -L. -Wl,-rpath-link,. -lmain -o app"),
                _ => format!("$CC $LINK $SOURCE {libraries} -o app"),
            });
        }
        if row.get("form") == "patchelf" {
            let path = "'$ORIGIN/a/path/that/is/longer/than/any/before'";
            steps.push(format!(
                "patchelf --set-rpath {path} app $(ls | grep '[.]so$')"
            ));
        }
        folder.write(&self.name, &self.text);
        folder.shell(&format!(
            "mkdir full; cd full; SOURCE=../{} EACH='{}' LINKER={} LINK='{}'\nCC=\"{compiler} -w {} {flags} $EACH\"\n{}",
            self.name,
            row.get("each"),
            row.get("linker"),
            row.link_flags(),
            row.flags(),
            steps.join("\n")
        ));
    }

    pub fn run(&self, row: &Row) {
        let folder = Folder::new();
        self.build(&folder, row);
        let listing = folder
            .shell("cp -r full old; cp -r full new; cd full; ls app; ls | grep '[.]so$' || true");
        let files: Vec<_> = listing.lines().collect();
        if row.get("evidence") == "stripped" {
            folder.shell(&format!(
                "cd old; {} {}",
                row.architecture.tool("strip"),
                files.join(" ")
            ));
        }
        let expected = run_app(&folder, row, "old");
        let is_trained = row.get("layout") == "trained";
        let rewrite = |file: &str| match is_trained {
            true => {
                format!("rbolt old/{file} -o new/{file} --data {file}.counts --report={file}.json")
            }
            false => format!(
                "rbolt old/{file} -o new/{file} --shuffle {} --report={file}.json",
                row.seed
            ),
        };
        let instrument = |file: &str| {
            format!(
                "rbolt instrument old/{file} -o new/{file} --profile-dir \"$PWD/{file}.counts\""
            )
        };
        if let Some(cause) = self.lines_for("refused", row).next() {
            let file = files[files.len() - 1];
            return folder.assert_refuses(
                &if is_trained {
                    instrument(file)
                } else {
                    rewrite(file)
                },
                cause,
            );
        }
        if is_trained {
            for file in &files {
                folder.shell(&instrument(file));
            }
            assert_eq!(run_app(&folder, row, "new"), expected, "instrumented");
        }

        let mut unseen: Vec<_> = ["moved", "stays"]
            .iter()
            .flat_map(|key| self.words(key, row))
            .collect();
        unseen.extend(
            self.lines_for("alone", row)
                .filter_map(|line| line.split(' ').next()),
        );
        for file in &files {
            folder.shell(&rewrite(file));
            if row.get("after") != "as-is" {
                let after = row.architecture.tool(row.get("after"));
                folder.shell(&format!(
                    "cp old/{file} ships; {after} ships || exit 0
                    cp new/{file} ships; {after} ships; rbolt verify old/{file} ships"
                ));
            }
            let full = folder.read(&format!("full/{file}"));
            let full = inspect::parse(&full);
            unseen.retain(|name| inspect::symbol(&full, name).is_none());
            self.check_file(&folder, row, file, &full);
        }
        assert!(unseen.is_empty(), "the program lacks {unseen:?}");
        assert_eq!(run_app(&folder, row, "new"), expected);
        self.lines_for("check", row)
            .for_each(|script| drop(folder.shell(script)));

        if row.get("after") != "as-is" {
            for file in &files {
                // The tools complain of some inputs too.
                let [before, after] = ["old", "new"].map(|side| {
                    folder.try_shell(&format!(
                        "{} {side}/{file}",
                        row.architecture.tool(row.get("after"))
                    ))
                });
                let is_clean =
                    |output: &Output| output.status.success() && output.stderr.is_empty();
                assert!(is_clean(&after) || !is_clean(&before), "{}", stderr(&after));
            }
            assert_eq!(
                run_app(&folder, row, "new"),
                expected,
                "after {}",
                row.get("after")
            );
        }
    }

    /// Checks the report on one file, and fills with traps the old code that has a copy and must never run again.
    fn check_file(&self, folder: &Folder, row: &Row, file: &str, full: &Elf) {
        let report = folder.json(&format!("{file}.json"));
        let bytes = folder.read(&format!("new/{file}"));
        let new = inspect::parse(&bytes);
        inspect::assert_hardening_kept(&inspect::parse(&folder.read(&format!("old/{file}"))), &new);

        for name in self.words("moved", row).chain(self.words("stays", row)) {
            if let Some(old) = inspect::symbol(full, name) {
                let reason = inspect::entry(&report, "left_alone", old.start);
                assert!(
                    inspect::entry(&report, "functions", old.start).is_some(),
                    "{name} didn't move: {reason:?}"
                );
            }
        }
        // A function that can't move gets no counters, so a profile doesn't show it.
        for (name, reason) in self
            .lines_for("alone", row)
            .filter(|_| row.get("layout") == "shuffled")
            .map(|line| line.split_once(' ').unwrap())
        {
            if let Some(old) = inspect::symbol(full, name) {
                let found = inspect::entry(&report, "left_alone", old.start);
                assert_eq!(
                    found.and_then(|entry| entry["reason"].as_str()),
                    Some(reason),
                    "{name}"
                );
                assert_eq!(
                    inspect::bytes_at(&new, old.clone()),
                    inspect::bytes_at(full, old),
                    "{name}"
                );
            }
        }

        let (mut trapped, map) = (bytes.clone(), inspect::address_map(&new));
        for name in self.words("stays", row) {
            let Some(old) = inspect::symbol(full, name) else {
                continue;
            };
            let function = inspect::entry(&report, "functions", old.start);
            if row.get("layout") == "shuffled" && function.is_some_and(may_leave_blocks_behind) {
                continue;
            }
            let architecture = row.architecture;
            let entry = old.start
                ..old.start + architecture.entry_size(inspect::bytes_at(&new, old.clone()));
            let trampolines = map.trampolines.iter().map(|&start| {
                start..start + architecture.jump_size(inspect::bytes_at(&new, start..start + 4))
            });
            let jumps: Vec<_> = trampolines.chain([entry]).collect();
            let cold = inspect::symbol(full, &format!("{name}.cold"));
            let is_replaced = |origin: &&Origin| {
                origin.is_copied
                    && cold
                        .iter()
                        .chain([&old])
                        .any(|part| part.contains(&origin.old))
                    && !jumps.iter().any(|jump| jump.contains(&origin.old))
            };
            for origin in map.origins.iter().filter(is_replaced) {
                trapped[inspect::file_range(&new, origin.old..origin.old).start] =
                    architecture.trap();
            }
        }
        // Through another process, as one that this one forked meanwhile would keep the file busy.
        folder.write("trapped", trapped);
        folder.shell(&format!("cp trapped new/{file}"));
    }
}

/// From a block that has no copy, the old body may run on through blocks that have one. Lone jumps never need a copy.
fn may_leave_blocks_behind(function: &serde_json::Value) -> bool {
    let stays = |block: &serde_json::Value| {
        let mut instructions = block["instructions"].as_array().unwrap().iter();
        let is_jump = |text: &str| matches!(text.split(' ').next(), Some("jmp" | "b"));
        block["new"].is_null() && !instructions.all(|it| is_jump(it["text"].as_str().unwrap()))
    };
    (function["code"]["blocks"].as_array()).is_none_or(|blocks| blocks.iter().any(stays))
}

/// What `app` in this subfolder prints. It must succeed.
fn run_app(folder: &Folder, row: &Row, subfolder: &str) -> String {
    let output = folder.try_shell(&format!(
        "cd {subfolder}; ulimit -c 0; LD_LIBRARY_PATH=. timeout 20 {} ./app",
        row.architecture.runner()
    ));
    assert!(
        output.status.success(),
        "{subfolder}/app: {}\n{}{}",
        output.status,
        stdout(&output),
        stderr(&output)
    );
    stdout(&output)
}
