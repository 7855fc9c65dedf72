//! Debug information in shuffled programs, as debuggers, symbolizers and profilers read it.

mod checks;
#[path = "../common/mod.rs"]
mod common;
mod tail_calls;

use checks::{
    compare_lines, compare_scopes, compare_sessions, compare_verdicts, hide_call_sites, origins,
};
use common::{Folder, project_path, require, stderr};

const TOOLS: [&str; 8] = [
    "gcc",
    "g++",
    "clang",
    "gdb",
    "addr2line",
    "llvm-dwarfdump",
    "ld.lld",
    "dwz",
];
const SOURCES: &str = "sample.c second.c";

/// A folder with the sample programs, where `script` has made `app`.
fn built(script: &str) -> Folder {
    require(&TOOLS);
    let folder = Folder::new();
    for name in [
        "sample.c",
        "second.c",
        "sample.h",
        "sample.rs",
        "tail_calls.c",
    ] {
        let source = project_path("tests/debug_info/programs").join(name);
        std::fs::copy(source, folder.path(name)).unwrap();
    }
    folder.shell(&script.replace("SOURCES", &format!("{SOURCES} -o app")));
    folder
}

/// Makes `out`, and gives the warnings.
fn shuffle(folder: &Folder, options: &str) -> String {
    let output = folder.try_shell(&format!("rbolt app -o out {options}"));
    let messages = stderr(&output);
    assert!(output.status.success(), "{messages}");
    let warnings = messages.lines().filter(|line| line.contains("warning"));
    warnings.collect::<Vec<_>>().join("\n")
}

fn check(script: &str) -> Folder {
    let folder = built(script);
    // Each build gets an order of its own.
    assert_eq!(shuffle(&folder, &format!("--shuffle {}", script.len())), "");
    let origins = origins(&folder);
    // GNU addr2line misreads even the input in these cases.
    let has = |words: &[&str]| words.iter().any(|word| script.contains(word));
    if !has(&["split", "dwarf64", "dwz"]) && (!has(&["clang"]) || has(&["dwarf-4"])) {
        compare_lines(&folder, "addr2line", &origins);
    }
    // LLVM reads no .zdebug sections.
    if has(&["zlib-gnu"]) {
        folder.shell("for file in app out; do objcopy --decompress-debug-sections $file; done");
    }
    compare_lines(&folder, "llvm-addr2line", &origins);
    compare_scopes(&folder, ["app", "out"], &origins);
    let source = if script.contains("rustc") {
        "sample.rs"
    } else {
        "sample.c"
    };
    // gdb 13 misreads the location lists of Clang's split DWARF 5, even in the input.
    if !script.starts_with("clang -O2 -g -gsplit-dwarf") {
        compare_sessions(&folder, source);
    }
    if script.starts_with('g') && !has(&["-O0"]) {
        hide_call_sites(&folder);
    }
    compare_verdicts(&folder);
    folder
}

macro_rules! builds {
    ($($name:ident: $script:expr,)*) => {$(
        #[test]
        fn $name() {
            check($script);
        }
    )*};
}

builds! {
    gcc_5: "gcc -O2 -g3 SOURCES",
    gcc_4: "gcc -O2 -gdwarf-4 -no-pie -ffunction-sections -Wl,--gc-sections SOURCES",
    gcc_2: "gcc -O1 -gdwarf-2 SOURCES",
    gcc_64_bit: "gcc -O2 -g -gdwarf64 SOURCES",
    gcc_unoptimized: "gcc -O0 -g -ftrivial-auto-var-init=zero SOURCES",
    gcc_unoptimized_4: "gcc -O0 -gdwarf-4 -ftrivial-auto-var-init=zero SOURCES",
    gcc_lto: "gcc -O2 -g -flto SOURCES",
    gcc_type_units: "g++ -O2 -gdwarf-4 -fdebug-types-section SOURCES",
    gcc_zlib: "gcc -O2 -g -gz SOURCES",
    gcc_old_zlib: "gcc -O2 -gdwarf-4 SOURCES; objcopy --compress-debug-sections=zlib-gnu app",
    gcc_dwz: "gcc -O1 -g SOURCES; dwz app",
    gcc_debug_frame: "gcc -O2 -g -fno-asynchronous-unwind-tables -fno-reorder-blocks-and-partition SOURCES",
    clang_debug_frame: "clang -O2 -gdwarf-4 -gz -fno-asynchronous-unwind-tables -fno-unwind-tables -ffunction-sections -fuse-ld=lld -Wl,--gc-sections SOURCES",
    gcc_split_5: "gcc -O2 -g -gsplit-dwarf SOURCES",
    gcc_split_4: "gcc -O2 -gdwarf-4 -gsplit-dwarf SOURCES",
    gcc_package_4: "gcc -O2 -gdwarf-4 -gsplit-dwarf SOURCES; dwp -e app; rm *.dwo",
    clang_5: "clang -O2 -g -gpubnames SOURCES",
    clang_4: "clang -O2 -gdwarf-4 -ffunction-sections -fuse-ld=lld -Wl,--gc-sections SOURCES",
    clang_lto: "clang -O2 -g -flto -fuse-ld=lld SOURCES",
    clang_type_units: "clang++ -x c++ -O2 -g -fdebug-types-section SOURCES",
    clang_zstd: "clang -O2 -g -gz=zstd -fuse-ld=lld SOURCES",
    clang_gdb_index: "clang -O2 -g -ggnu-pubnames -gdwarf-aranges -fuse-ld=lld -Wl,--gdb-index SOURCES",
    clang_split_5: "clang -O2 -g -gsplit-dwarf -fsplit-dwarf-inlining SOURCES",
    clang_split_unoptimized: "clang -O0 -g -gsplit-dwarf=single -ftrivial-auto-var-init=zero -c sample.c second.c; clang *.o -o app",
    clang_split_4: "clang -O2 -gdwarf-4 -gsplit-dwarf SOURCES",
    clang_package_5: "clang -O2 -g -gsplit-dwarf SOURCES; llvm-dwp -e app -o app.dwp; rm *.dwo",
    rustc: "rustc -O -g -Cpanic=abort --edition 2024 sample.rs -o app",
}

#[test]
fn a_separate_debug_file_is_rewritten_or_unlinked() {
    let script = "gcc -O2 -g SOURCES; objcopy --only-keep-debug --compress-debug-sections app app.debug
        strip app; objcopy --add-gnu-debuglink app.debug app; gcc -O1 -g sample.c second.c -o other";
    let folder = built(script);
    assert!(shuffle(&folder, "--shuffle 1").contains("link to the separate debug file is dropped"));
    assert!(!folder.shell("readelf -SW out").contains("debuglink"));
    folder.assert_refuses(
        "rbolt app -o new --shuffle 1 --debug-file other",
        "not the debug file of app",
    );
    let onto_program = "rbolt app -o new --shuffle 1 --debug-file app.debug --debug-output ./new";
    folder.assert_refuses(onto_program, "would replace the program");

    assert_eq!(shuffle(&folder, "--shuffle 1 --debug-file app.debug"), "");
    let origins = origins(&folder);
    compare_lines(&folder, "addr2line", &origins);
    compare_lines(&folder, "llvm-addr2line", &origins);
    compare_scopes(&folder, ["app.debug", "out.debug"], &origins);
    compare_sessions(&folder, "sample.c");
    let build_id = |file| folder.shell(&format!("readelf -n {file} | grep 'Build ID' | sort -u"));
    assert_eq!(build_id("out.debug"), build_id("out"));
    let symbols = folder.shell("eu-unstrip out out.debug -o joined; ./joined; nm joined");
    assert!(symbols.contains(" classify.old\n"), "{symbols}");
}

#[test]
fn what_is_not_updated_is_named_and_left_alone() {
    let script = "gcc -O2 -g SOURCES; objcopy --dump-section .debug_info=info app
        printf '\\6' | dd of=info bs=1 seek=4 conv=notrunc; objcopy --update-section .debug_info=info app";
    let folder = built(script);
    let warnings = shuffle(&folder, "--shuffle 1");
    assert!(
        warnings.contains(
            "in 1 unit, debug information describes only the old code, because of DWARF version 6"
        ),
        "{warnings}"
    );

    folder.shell(&format!(
        "gcc -O2 -g -gsplit-dwarf {SOURCES} -o app; rm app-second.dwo"
    ));
    assert!(shuffle(&folder, "--shuffle 1").contains("a missing file, app-second.dwo"));
    folder.shell(&format!(
        "clang -O2 -g -fstack-size-section -fbasic-block-address-map {SOURCES} -o app"
    ));
    let warnings = shuffle(&folder, "--shuffle 1");
    for name in [".stack_sizes", ".llvm_bb_addr_map"] {
        assert!(
            warnings.contains(&format!("{name} isn't updated")),
            "{warnings}"
        );
    }
    assert_eq!(shuffle(&folder, "--shuffle 1 --no-debug-update"), "");
    let dump = |file| folder.shell(&format!("readelf -x .debug_info -x .debug_line {file}"));
    assert_eq!(dump("out"), dump("app"));
}

#[test]
fn damaged_debug_information_never_stops_a_run() {
    use rand::{Rng, SeedableRng};
    let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(5);
    for script in ["gcc -O2 -g SOURCES", "clang -O2 -g SOURCES"] {
        let folder = built(script);
        let sound = folder.read("app");
        let file = goblin::elf::Elf::parse(&sound).unwrap();
        let sections = file.section_headers.iter();
        let places: Vec<_> = sections
            .filter(|section| file.shdr_strtab[section.sh_name].starts_with(".debug_"))
            .filter_map(|section| section.file_range())
            .collect();
        let mut warned = 0;
        for _ in 0..30 {
            let mut bytes = sound.clone();
            for _ in 0..8 {
                let place = places[random.random_range(0..places.len())].clone();
                bytes[random.random_range(place)] = random.random();
            }
            folder.write("app", bytes);
            warned += usize::from(!shuffle(&folder, "--shuffle 1 --no-verify").is_empty());
        }
        assert!(warned > 0);
    }
}

/// Its `.bss` puts the new code's address far from the end of the file.
const LONG_RUN: &str = "char room[1 << 20]; int scramble(int, int);
    int main(void) { scramble(3, 100000000); }";

#[test]
fn perf_names_the_fragments_and_finds_their_lines() {
    let folder = built("true");
    require(&["perf"]);
    folder.write("long.c", LONG_RUN);
    let mut reports = String::new();
    for (seed, options) in (1..).zip(["", "-no-pie", "-gz", "-static"]) {
        folder.shell(&format!("gcc -O2 -g {options} long.c second.c -o app"));
        shuffle(&folder, &format!("--shuffle {seed}"));
        let report = folder.shell(
            "perf record -N -e cpu-clock:u -o perf.data ./out
             perf report --stdio --dsos out --sort symbol,srcline",
        );
        let mut rows = report.lines().filter(|row| row.contains("[.] scramble"));
        assert!(rows.clone().count() > 1, "{report}");
        assert!(rows.all(|row| row.contains(" second.c:")), "{report}");
        reports += &report;
    }
    let has = |name: &str| reports.contains(&format!("[.] {name}"));
    assert!(has("scramble.warm") || has("scramble.cold"), "{reports}");
    assert!(!has("scramble.old"), "{reports}");
}

#[test]
fn a_breakpoint_on_a_mangled_name_is_not_hit_in_warm_code() {
    for compiler in [
        "g++ -O2",
        "g++ -O0 -ftrivial-auto-var-init=zero",
        "clang++ -x c++ -O2",
    ] {
        let folder = built(&format!("{compiler} -g SOURCES"));
        let has_warm_part = |seed: &u32| {
            shuffle(&folder, &format!("--shuffle {seed}"));
            folder.shell("nm out").contains(" _Z8classifyii.warm\n")
        };
        (1..20).find(has_warm_part).expect("some seed splits it");
        compare_sessions(&folder, "sample.c");
    }
}

/// Distributions run both on all that they package.
#[test]
fn dwz_and_debugedit_take_the_output() {
    require(&["debugedit"]);
    for compiler in [
        "gcc -O2 -g3",
        "gcc -O0 -gdwarf-4 -ftrivial-auto-var-init=zero",
        "g++ -O2 -g",
        "clang -O2 -gdwarf-4",
    ] {
        let folder = built(&format!("{compiler} SOURCES"));
        assert_eq!(shuffle(&folder, "--shuffle 2"), "");
        let origins = origins(&folder);
        let complaints = folder.shell(
            "for file in app out; do debugedit -b $PWD -d /usr/src/x -l list $file; grep -q sample.c list; done 2>&1
             size=$(stat -c %s out); dwz out 2>&1; test $(stat -c %s out) -lt $size; dwz app",
        );
        assert_eq!(complaints, "", "{compiler}");
        compare_lines(&folder, "llvm-addr2line", &origins);
        compare_sessions(&folder, "sample.c");
    }
}

/// Some blocks have no copy here, though debug information describes them.
#[test]
fn a_compact_output_has_the_right_lines_and_scopes() {
    for script in ["gcc -O2 -g SOURCES", "clang -O2 -g SOURCES"] {
        let folder = built(script);
        for how in ["--shuffle 1", "--shuffle 2", "--shuffle 3"] {
            assert_eq!(shuffle(&folder, &format!("{how} --compact")), "");
            let origins = origins(&folder);
            compare_lines(&folder, "llvm-addr2line", &origins);
            compare_scopes(&folder, ["app", "out"], &origins);
        }
        if script.starts_with("clang") {
            compare_verdicts(&folder);
        }
    }
}
