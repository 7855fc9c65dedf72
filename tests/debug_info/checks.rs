//! Comparisons of `app` with its shuffled form `out`, through tools that we didn't write.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use regex::Regex;

use crate::common::address_map::{self, Origin};
use crate::common::{Folder, stderr, stdout};

pub fn origins(folder: &Folder) -> Vec<Origin> {
    folder.shell("objcopy -O binary --only-section .note.rbolt out note");
    let origins = address_map::read(&folder.read("note")).origins;
    let temperatures: BTreeSet<_> = origins.iter().map(|origin| origin.temperature).collect();
    assert_eq!(temperatures.len(), 3, "code is hot, warm and cold");
    origins
}

/// The file, line and inline stack of each byte of new code are those of its origin, whose own stay as they were.
pub fn compare_lines(folder: &Folder, tool: &str, origins: &[Origin]) {
    let look_up = |program: &str, address: fn(&Origin) -> u64| {
        let list = origins
            .iter()
            .map(|origin| format!("{:#x}\n", address(origin)));
        folder.write("addresses", list.collect::<String>());
        let text = folder.shell(&format!("{tool} -afi -e {program} < addresses"));
        let answers = text.strip_prefix("0x").unwrap().split("\n0x");
        let stacks = answers.map(|answer| answer.split_once('\n').unwrap().1.trim_end());
        // llvm-addr2line takes the outermost name from the symbols.
        let plain = |stack: &str| {
            [".old", ".warm", ".cold"]
                .iter()
                .fold(stack.to_owned(), |s, suffix| s.replace(suffix, ""))
        };
        stacks.map(plain).collect::<Vec<_>>()
    };
    let expected = look_up("app", |origin| origin.old);
    let (new, old) = (
        look_up("out", |origin| origin.new),
        look_up("out", |origin| origin.old),
    );
    let mut known = 0;
    for (index, origin) in origins.iter().enumerate() {
        // Start-up code has no debug information, and GNU addr2line gives some of LTO's rows the wrong file.
        let has = |text| expected[index].contains(text);
        if (has("sample.") || has("second.")) && !has("<artificial>") {
            assert_eq!(new[index], expected[index], "{tool} at {:#x}", origin.new);
            assert_eq!(old[index], expected[index], "{tool} at {:#x}", origin.old);
            known += 1;
        }
    }
    assert!(known > 200, "{tool} knows only {known} bytes");
}

/// For each attribute that has addresses, by its entry and name, each range with its expression.
type Coverage = BTreeMap<String, Vec<(Range<u64>, String)>>;

fn coverage(folder: &Folder, program: &str) -> Coverage {
    let text = folder.shell(&format!("llvm-dwarfdump --debug-info --dwo {program}"));
    let hex = |text: &str| u64::from_str_radix(&text[2..18], 16).unwrap();
    let mut coverage = Coverage::new();
    let (mut entry, mut name, mut low) = (0, "", 0);
    for line in text.lines().map(str::trim) {
        let mut add = |name: &str, range, expression: &str| {
            let items = coverage
                .entry(format!("entry {entry}, {name}"))
                .or_default();
            items.push((range, expression.trim_end_matches(')').to_owned()));
        };
        if line.starts_with("[0x") {
            add(name, hex(&line[1..])..hex(&line[21..]), &line[39..]);
        } else if let Some((attribute, value)) = line.split_once("\t(") {
            name = attribute;
            match name {
                "DW_AT_low_pc" if value.starts_with("0x") => low = hex(value),
                "DW_AT_high_pc" if value.len() == 19 && value.starts_with("0x") => {
                    add("DW_AT_ranges", low..hex(value), "")
                }
                _ => {}
            }
        } else if line.contains("DW_TAG_") {
            entry += 1;
        }
    }
    coverage
}

/// Every scope and every variable's location covers a byte of new code just as it covers its origin.
pub fn compare_scopes(folder: &Folder, [before, after]: [&str; 2], origins: &[Origin]) {
    let (before, after) = (coverage(folder, before), coverage(folder, after));
    assert!(before.len() > 5);
    for (key, old) in &before {
        let at = |items: &[(Range<u64>, String)], address| {
            let found = items.iter().find(|(range, _)| range.contains(&address));
            found.map(|(_, expression)| expression.clone())
        };
        let new = after.get(key).map_or(&[][..], |items| items);
        for origin in origins {
            let expected = at(old, origin.old);
            // New bytes for a call get the locations that outlast the call.
            if origin.is_copied || key.ends_with("DW_AT_ranges") {
                assert_eq!(at(new, origin.new), expected, "{key} at {:#x}", origin.new);
            }
            assert_eq!(at(new, origin.old), expected, "{key} at {:#x}", origin.old);
        }
    }
}

/// What gdb shows at every hit of some breakpoints by function and by line, less addresses.
pub fn session(folder: &Folder, program: &str, source: &str) -> String {
    let text = String::from_utf8(folder.read(source)).unwrap();
    let marked = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| line.contains("/ BREAK") || line.contains("* BREAK"));
    let places = marked.map(|(_, number)| format!("{source}:{number}"));
    let mut script = "set width 0\nset print frame-info location\n".to_owned();
    let functions = ["probe", "classify", "descend"];
    for place in places.chain(functions.map(String::from)) {
        script += &format!(
            "break {place}\ncommands\nbacktrace\ninfo args\nup-silently\ninfo locals\ncontinue\nend\n"
        );
    }
    debug(folder, program, &script)
}

/// Sets up with `script`, then runs the program to its end.
pub fn debug(folder: &Folder, program: &str, script: &str) -> String {
    folder.write("script", script.to_owned() + "echo START\\n\nrun\n");
    let output = folder.try_shell(&format!("timeout 60 gdb -nx -batch -x script ./{program}"));
    let shown = stdout(&output);
    assert!(
        shown.contains("exited normally"),
        "{shown}{}",
        stderr(&output)
    );
    let varying = Regex::new(r"0x[0-9a-f]{6,}( in )?|process \d+").unwrap();
    let shown = varying.replace_all(shown.split_once("START").unwrap().1, "");
    let location_number = Regex::new(r"(Breakpoint \d+)\.\d+").unwrap();
    location_number.replace_all(&shown, "$1").into_owned()
}

pub fn compare_sessions(folder: &Folder, source: &str) {
    let [before, after] = ["app", "out"].map(|program| session(folder, program, source));
    assert!(
        before.contains("Breakpoint 1") && before.contains("amount = "),
        "{before}"
    );
    let difference = before
        .lines()
        .zip(after.lines())
        .position(|(old, new)| old != new);
    if let Some(line) = difference {
        let around = |text: &str| {
            text.lines()
                .skip(line.saturating_sub(8))
                .take(12)
                .collect::<Vec<_>>()
                .join("\n")
        };
        panic!(
            "gdb showed\n{}\nin place of\n{}",
            around(&after),
            around(&before)
        );
    }
    assert_eq!(before, after);
}

/// LLVM 22's verifier loops forever on a call site within a block, as GCC writes them. This gives call sites another
/// tag, in every file of the folder, so that it checks all else.
pub fn hide_call_sites(folder: &Folder) {
    folder.shell("for file in app out; do objcopy --decompress-debug-sections $file; done");
    for name in folder
        .shell("find app out* *.dw[op] -type f 2>/dev/null || true")
        .lines()
    {
        let mut bytes = folder.read(name);
        let file = goblin::elf::Elf::parse(&bytes).unwrap();
        let tables: Vec<_> = (file.section_headers.iter())
            .filter(|section| file.shdr_strtab[section.sh_name].starts_with(".debug_abbrev"))
            .filter_map(|section| section.file_range())
            .collect();
        for table in tables {
            retag_call_sites(&mut bytes[table]);
        }
        folder.write(name, bytes);
    }
}

fn retag_call_sites(mut abbreviations: &mut [u8]) {
    /// Gives a number's bytes, which for a tag are overwritten.
    fn take<'a>(rest: &mut &'a mut [u8]) -> &'a mut [u8] {
        let size = rest.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
        rest.split_off_mut(..size).unwrap()
    }
    let rest = &mut abbreviations;
    while !rest.is_empty() {
        if take(rest) == [0] {
            continue;
        }
        match take(rest) {
            // DW_TAG_call_site becomes DW_TAG_try_block, and GCC's own form the tag before it.
            [tag @ 0x48] => *tag = 0x32,
            [tag @ 0x89, 0x82, 0x01] => *tag = 0x88,
            _ => {}
        }
        let _has_children = take(rest);
        loop {
            match (take(rest), take(rest)) {
                ([0], [0]) => break,
                // DW_FORM_implicit_const.
                (_, [0x21]) => _ = take(rest),
                _ => {}
            }
        }
    }
}

/// `llvm-dwarfdump --verify` has no complaint about the output, or about any entry of it, that is new.
pub fn compare_verdicts(folder: &Folder) {
    let complaint = Regex::new(r"(?m)^((?:error|warning): .*)(?:\n\n(0x\w+): DW_TAG)?").unwrap();
    let numbers = Regex::new(r"0x[0-9a-f]+|\d+").unwrap();
    let [before, after] = ["app", "out"].map(|program| {
        let script = format!("ulimit -t 20; llvm-dwarfdump --verify {program} 2>&1");
        let text = stdout(&folder.try_shell(&script));
        let is_done = text.contains("No errors.") || text.contains("Errors detected.");
        assert!(is_done, "the verifier doesn't finish {program}: {text}");
        let describe = |found: regex::Captures| {
            let entry = found.get(2).map_or("", |offset| offset.as_str());
            format!("{entry} {}", numbers.replace_all(&found[1], "N"))
        };
        complaint
            .captures_iter(&text)
            .map(describe)
            .collect::<BTreeSet<_>>()
    });
    assert!(after.is_subset(&before), "{:?}", after.difference(&before));
}
