//! The model against the files that it describes, as other tools read them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol};
use serde_json::Value;

use crate::common::{Folder, require};
use crate::{build, function, list, number, profiled, report, text};

fn range(extent: &Value) -> Range<u64> {
    number(&extent["address"])..number(&extent["address"]) + number(&extent["size"])
}

fn blocks(report: &Value) -> impl Iterator<Item = &Value> {
    (list(&report["functions"]).iter()).flat_map(|function| list(&function["code"]["blocks"]))
}

/// Each instruction's words, by address.
fn disassemble(folder: &Folder, file: &str) -> BTreeMap<u64, Vec<String>> {
    let listing = folder.shell(&format!("objdump -d -Mintel --no-show-raw-insn {file}"));
    let parse = |line: &str| {
        let (address, instruction) = line.split_once(":\t")?;
        let words = instruction.split_whitespace().map(str::to_owned).collect();
        Some((u64::from_str_radix(address.trim(), 16).ok()?, words))
    };
    listing.lines().filter_map(parse).collect()
}

#[test]
fn sizes_agree_with_symbols_and_sections() {
    require(&["g++"]);
    let folder = profiled();
    let report = report(&folder, "-o out --data data");
    let (input, output) = (folder.read("app"), folder.read("out"));
    let summary = &report["summary"];
    assert_eq!(summary["file_bytes"]["before"], input.len());
    assert_eq!(summary["file_bytes"]["after"], output.len());

    let elf = object::File::parse(output.as_slice()).unwrap();
    for kind in ["hot", "warm", "cold"] {
        let section = elf.section_by_name(&format!(".text.{kind}")).unwrap();
        let in_section = elf
            .symbols()
            .filter(|symbol| symbol.section_index() == Some(section.index()));
        let symbols: BTreeMap<_, _> = in_section
            .map(|symbol| (symbol.address(), symbol.size()))
            .collect();
        let fragments = list(&report["functions"])
            .iter()
            .flat_map(|function| list(&function["fragments"]));
        let fragments: BTreeMap<_, _> = fragments
            .filter(|fragment| fragment["kind"] == kind)
            .map(|fragment| (number(&fragment["address"]), number(&fragment["size"])))
            .collect();
        assert_eq!(fragments, symbols, "{kind}");
        assert_eq!(
            summary[format!("{kind}_bytes")],
            symbols.values().sum::<u64>()
        );
        let (last, size) = fragments.last_key_value().unwrap();
        assert_eq!(last + size, section.address() + section.size());
    }
}

#[test]
fn blocks_and_jumps_agree_with_the_code() {
    require(&["g++", "objdump"]);
    let folder = profiled();
    let report = report(&folder, "-o out --data data");
    let (old, new) = (disassemble(&folder, "app"), disassemble(&folder, "out"));
    // The passes that rewrite instructions leave these two as they are.
    for symbol in ["_ZN4work4stepILi7EEEjj", "_ZN4work4stepILi100EEEjj"] {
        let function = function(&report, symbol);
        let blocks = list(&function["code"]["blocks"]);
        for (code, place, time) in [(&old, "old", "before"), (&new, "new", "after")] {
            let mut taken = 0;
            for block in blocks.iter().filter(|block| !block[place].is_null()) {
                assert!(code.contains_key(&range(&block[place]).start), "{block}");
                let instructions = code.range(range(&block[place])).map(|(_, words)| words);
                let branches: Vec<_> = instructions
                    .filter(|words| words[0].starts_with('j'))
                    .collect();
                let jumps: Vec<_> = list(&block["jumps"])
                    .iter()
                    .filter(|jump| !jump[time].is_null())
                    .collect();
                assert_eq!(branches.len(), jumps.len(), "{time}: {block}");
                for jump in jumps {
                    let branch = branches
                        .iter()
                        .find(|words| words[0] == text(&jump[time]))
                        .unwrap();
                    if let Some(to) = jump["to"].as_u64().map(|to| &blocks[to as usize]) {
                        let extent = if to[place].is_null() {
                            &to["old"]
                        } else {
                            &to[place]
                        };
                        let target = |words: &[String]| u64::from_str_radix(&words[1], 16).unwrap();
                        let (near, relay) = (target(branch), &code[&target(branch)]);
                        assert!(
                            range(extent).contains(&near)
                                || (time == "after"
                                    && relay[0] == "jmp"
                                    && range(extent).start == target(relay)),
                            "{jump}"
                        );
                    }
                    taken += number(&jump["count"]);
                }
            }
            assert_eq!(function["taken_branches"][time], taken);
        }
        for instruction in blocks.iter().flat_map(|block| list(&block["instructions"])) {
            let mnemonic = text(&instruction["text"]).split(' ').next().unwrap();
            assert_eq!(old[&number(&instruction["address"])][0], mnemonic);
        }
    }
    assert_eq!(function(&report, "_ZN4work4stepILi7EEEjj")["calls"], 1997);
}

#[test]
fn footprints_and_heat_agree_with_the_blocks() {
    require(&["g++"]);
    let report = report(&profiled(), "--dry-run --data data");
    let map = &report["heat_map"];
    for (place, time) in [("old", "before"), ("new", "after")] {
        let heat_by = |unit: u64| {
            let mut heat: HashMap<u64, u64> = HashMap::new();
            for block in blocks(&report).filter(|block| !block[place].is_null()) {
                for byte in range(&block[place]) {
                    *heat.entry(byte / unit).or_default() += number(&block["count"]);
                }
            }
            heat
        };
        let total: u64 = heat_by(1).values().sum();
        for (key, unit) in [("cache_lines", 64), ("pages", 4096)] {
            let mut heat: Vec<_> = heat_by(unit).into_values().collect();
            heat.sort_by(|a, b| b.cmp(a));
            let fewest = (0..).find(|&count| heat[..count].iter().sum::<u64>() * 100 >= total * 99);
            assert_eq!(
                report["summary"][key][time],
                fewest.unwrap(),
                "{key} {time}"
            );
        }
        let cell_bytes = number(&map["cell_bytes"]);
        let (cells, mut sum) = (heat_by(cell_bytes), 0.0);
        for region in [&map["old_code"], &map["new_code"]] {
            for (cell, share) in
                (number(&region["address"]) / cell_bytes..).zip(list(&region[time]))
            {
                let expected = cells
                    .get(&cell)
                    .map_or(0.0, |&heat| heat as f64 / total as f64);
                assert!((share.as_f64().unwrap() - expected).abs() < 1e-6);
                sum += expected;
            }
        }
        assert!((sum - 1.0).abs() < 1e-9, "{sum}");
    }
}

#[test]
fn a_shared_copy_counts_once() {
    require(&["gcc"]);
    let folder = Folder::new();
    folder.write(
        "app.c",
        "#define TWIN(name) int name(int x) { while (x > 9) x /= 3; return x; }
         TWIN(first) TWIN(second)
         int main(void) { return first(1000) != second(1000); }",
    );
    folder
        .shell("gcc app.c -o app; rbolt instrument app -o counting --profile-dir data; ./counting");
    let report = report(&folder, "-o out --data data");
    let [first, second] = ["first", "second"].map(|name| function(&report, name));
    assert_eq!(second["shares_copy_of"], "first");
    assert_eq!(first["fragments"], second["fragments"]);
    let (mut hot, mut taken) = (0, 0);
    for function in list(&report["functions"])
        .iter()
        .filter(|function| function["shares_copy_of"].is_null())
    {
        hot += number(&function["fragments"][0]["size"]);
        taken += number(&function["taken_branches"]["before"]);
    }
    assert_eq!(report["summary"]["hot_bytes"], hot);
    assert_eq!(report["summary"]["taken_branches"]["before"], taken);
}

#[test]
fn a_dry_run_reports_the_same_and_writes_no_program() {
    require(&["g++"]);
    let folder = profiled();
    let mut dry = report(&folder, "-o out --dry-run --data data --threads 1");
    assert_eq!(folder.shell("ls -A"), "app\ndata\nreport.json\n");
    assert_eq!(dry["output"], Value::Null);
    dry["output"] = "out".into();
    assert!(dry == report(&folder, "-o out --data data --threads 3"));
}

#[test]
fn the_limit_chooses_the_hottest() {
    require(&["g++"]);
    let folder = profiled();
    let with_code = |arguments: &str| -> Vec<bool> {
        let report = report(&folder, &format!("--dry-run --data data {arguments}"));
        let functions = list(&report["functions"]).iter();
        functions
            .map(|function| function.get("code").is_some())
            .collect()
    };
    assert!(with_code("--report-limit all").iter().all(|&has| has));
    assert!(with_code("--report-limit 0").iter().all(|&has| !has));
    let some = with_code("--report-limit 3 --report-function _start");
    assert_eq!(some[..4], [true, true, true, false]);
    assert_eq!(some.iter().filter(|&&has| has).count(), 4);
}

#[test]
fn source_lines_agree_with_addr2line() {
    require(&["g++", "clang++", "objcopy", "llvm-addr2line"]);
    let source = include_str!("app.cpp");
    for (compiler, flags) in [
        ("g++", "-gdwarf-4"),
        ("clang++", "-gdwarf-5 -ffunction-sections -Wl,--gc-sections"),
    ] {
        let folder = Folder::new();
        build(&folder, compiler, flags);
        folder.shell("cp app original");
        let code_after = |script: &str| {
            folder.shell(&format!("cp original app; {script}"));
            // Otherwise the same calls would not be inlined with a separate debug file as without.
            let report = report(&folder, "--dry-run --data data --no-debug-update");
            function(&report, "_ZN4work6chooseEj")["code"].clone()
        };
        let code = code_after("");
        let instructions = list(&code["blocks"])
            .iter()
            .flat_map(|block| list(&block["instructions"]));
        let addresses: Vec<_> = (instructions.clone())
            .map(|instruction| format!("{:#x}", number(&instruction["address"])))
            .collect();
        let expected = folder.shell(&format!("llvm-addr2line -e app {}", addresses.join(" ")));
        assert!(list(&code["lines"]).len() > 5);
        for (instruction, expected) in instructions.zip(expected.lines()) {
            let expected = expected.split(' ').next().unwrap();
            let Some(line) = instruction["line"].as_u64() else {
                assert!(
                    expected.ends_with(":0") || expected.ends_with(":?"),
                    "{expected}"
                );
                continue;
            };
            let line = &code["lines"][line as usize];
            assert_eq!(
                format!("{}:{}", text(&line["file"]), line["line"]),
                expected
            );
            let quoted = source.lines().nth(number(&line["line"]) as usize - 1);
            assert_eq!(line["text"], quoted.unwrap().trim());
        }

        for script in [
            "objcopy --compress-debug-sections=zlib app",
            "objcopy --compress-debug-sections=zlib-gnu app",
            "llvm-objcopy --compress-debug-sections=zstd app",
            "objcopy --only-keep-debug app app.debug; objcopy -g --add-gnu-debuglink=app.debug app",
        ] {
            assert_eq!(code_after(script)["lines"], code["lines"], "{script}");
        }
        // A file that changed after the build, or that is not source, gives its lines' numbers but not their text.
        for script in [
            "touch -d tomorrow app.cpp",
            "touch -d yesterday app.cpp; mv app.cpp key; ln -s key app.cpp",
        ] {
            let line = &code_after(script)["lines"][0];
            assert_eq!(
                (&line["line"], &line["text"]),
                (&code["lines"][0]["line"], &Value::Null)
            );
        }
        let damaged = code_after(
            "head -c 999 original > junk; objcopy --update-section .debug_line=junk app",
        );
        assert!(list(&damaged["lines"]).is_empty());
    }
}
