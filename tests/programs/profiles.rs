//! Runs that a profile from llvm-bolt's instrumentation drives.

use serde_json::Value;

use crate::common::{Folder, stderr};
use crate::inspect;

crate::tests!(
    splits_agree_with_symbols,
    profiles_add_up,
    the_way_past_a_branch_to_a_cold_fragment_is_counted,
    the_form_of_the_text_changes_nothing,
    stale_parts_are_left_out_with_a_warning,
    local_names_and_names_with_spaces,
    recursion_is_a_call_and_returns_are_not,
);

/// A folder with `app`, and its profile in `data`.
fn profiled(compiler: &str, case: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(
        compiler,
        &format!("tests/programs/cases/{case}"),
        "-O2 -Wl,-q,-znow",
        "app",
    );
    folder.shell("llvm-bolt app -instrument -instrumentation-file=data -o counting; ./counting");
    folder
}

fn optimize(folder: &Folder, arguments: &str) -> Value {
    folder.shell(&format!(
        "rbolt app -o out {arguments} --report=report.json; cmp <(./app) <(./out || echo failed)"
    ));
    folder.json("report.json")
}

fn calls(report: &Value, name: &str) -> Vec<u64> {
    let mut named: Vec<_> = report["functions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|function| function["name"] == name)
        .collect();
    named.sort_by_key(|function| function["address"].as_u64());
    named
        .iter()
        .map(|function| function["calls"].as_u64().unwrap())
        .collect()
}

fn splits_agree_with_symbols() {
    for (compiler, case) in [
        ("gcc", "switches.c"),
        ("clang++", "exceptions.cpp"),
        ("g++", "exceptions.cpp"),
    ] {
        let folder = profiled(compiler, case);
        for (strategy, allowed) in [
            ("cdsplit", "hot warm cold"),
            ("profile2", "hot cold"),
            ("none", "hot"),
        ] {
            let report = optimize(&folder, &format!("--data data --split-strategy {strategy}"));
            let bytes = folder.read("out");
            let (out, mut total) = (inspect::parse(&bytes), 0);
            for function in report["functions"].as_array().unwrap() {
                let name = function["name"].as_str().unwrap();
                for (index, fragment) in
                    function["fragments"].as_array().unwrap().iter().enumerate()
                {
                    let kind = fragment["kind"].as_str().unwrap();
                    let (address, size) = (
                        fragment["address"].as_u64().unwrap(),
                        fragment["size"].as_u64().unwrap(),
                    );
                    let symbol = if index == 0 {
                        name.to_owned()
                    } else {
                        format!("{name}.{kind}")
                    };
                    assert_eq!(
                        inspect::symbol(&out, &symbol),
                        Some(address..address + size),
                        "{symbol}"
                    );
                    assert!(allowed.contains(kind), "{strategy} made {symbol}");
                    total += size;
                }
                let old = inspect::symbol(&out, &format!("{name}.old"));
                assert_eq!(old.map(|old| old.start), function["address"].as_u64());
            }
            let bytes = ["hot_bytes", "warm_bytes", "cold_bytes"]
                .map(|key| report["summary"][key].as_u64().unwrap());
            assert!(total > 0 && total == bytes.iter().sum::<u64>());
            assert_eq!(report["warnings"], Value::Array(Vec::new()));
        }
    }
}

/// llvm-bolt records no such edge.
fn the_way_past_a_branch_to_a_cold_fragment_is_counted() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        "volatile int sink; __attribute__((cold, noipa)) void complain(void) { sink++; }
        __attribute__((noipa)) void work(int x) { if (x < 0) complain(); if (x & 1) sink += 3; sink ^= x; }
        int main(void) { for (int x = 0; x < 1000; x++) work(x); }",
    );
    folder.shell(
        "gcc -O2 -Wl,-q,-znow app.c -o app; nm app | grep work.cold
        llvm-bolt app -instrument -instrumentation-file=data -o counting; ./counting",
    );
    let report = optimize(&folder, "--data data");
    let mut functions = report["functions"].as_array().unwrap().iter();
    let work = functions.find(|it| it["name"] == "work").unwrap();
    let blocks = &work["code"]["blocks"];
    assert_eq!([&blocks[0]["count"], &blocks[1]["count"]], [1000, 1000]);
    assert_eq!(work["count_source"], "counted");
}

fn profiles_add_up() {
    let folder = profiled("gcc", "switches.c");
    assert_eq!(calls(&optimize(&folder, "--data data"), "dense"), [18]);
    folder.shell("gzip <data >one; zstd <data >two; merge-fdata -q data data data >merged");
    assert_eq!(
        calls(
            &optimize(&folder, "--data data --data one --data two"),
            "dense"
        ),
        [54]
    );
    folder.shell("rbolt app -o other --data merged; cmp out other");
}

fn the_form_of_the_text_changes_nothing() {
    profiled("gcc", "switches.c").shell(
        r"rbolt app -o out --data data
          sed 's/$/\r/' data >crlf; (printf '\357\273\277'; cat data) >bom; sed G data >spaced; sort -r data >sorted
          head -c -1 data >unended; (cat data; echo '4 dense 0 4 table 18 40') >memory
          for variant in crlf bom spaced sorted unended memory; do rbolt app -o other --data $variant; cmp out other; done",
    );
}

fn stale_parts_are_left_out_with_a_warning() {
    let folder = profiled("gcc", "switches.c");
    folder.write(
        "stale",
        "0 [unknown] 0 1 dense 0 0 600\n1 gone 1 1 gone 9 0 300\n1 dense 9999 1 dense 0 0 100\n",
    );
    let output = folder.rbolt(&["app", "-o", "out", "--data", "stale"]);
    assert!(
        output.status.success() && stderr(&output).contains("% of the profile is stale"),
        "{}",
        stderr(&output)
    );
    // The same names, in code of another shape.
    folder.shell("gcc -O1 switches.c -o app");
    let share = optimize(&folder, "--data data")["summary"]["profile_stale"]
        .as_f64()
        .unwrap();
    assert!(0.05 < share && share < 1.0, "{share}");
}

fn local_names_and_names_with_spaces() {
    let folder = Folder::new();
    let helper = "static __attribute__((noipa)) int helper(int x) { return x ? 3 : 9; }";
    folder.write(
        "a.c",
        format!("{helper} int a(int x) {{ return helper(x) + 1; }}"),
    );
    folder.write(
        "b.c",
        format!("{helper} int a(int); int main(int c) {{ return helper(c) + a(c) - 7; }}"),
    );
    folder.shell("gcc -O2 a.c b.c -o app; objcopy --redefine-sym 'a=with space.llvm.123' app");
    for (first, second) in [("helper/1", "helper/2"), ("helper/a.c/1", "helper/b.c/1")] {
        let entries = [(first, 5), (second, 7), (r"with\ space.llvm.456", 9)];
        folder.write(
            "data",
            entries
                .map(|(name, count)| format!("0 [unknown] 0 1 {name} 0 0 {count}\n"))
                .concat(),
        );
        let report = optimize(&folder, "--data data");
        assert_eq!(calls(&report, "helper"), [5, 7]);
        assert_eq!(calls(&report, "with space.llvm.123"), [9]);
    }
}

/// The two have records of one shape, which only the instruction tells apart.
fn recursion_is_a_call_and_returns_are_not() {
    let folder = Folder::new();
    folder.write(
        "app.s",
        ".globl main, loops, recurs; .type main, @function; .type loops, @function; .type recurs, @function
         loops: dec %edi; jg loops; nop; ret; .size loops, . - loops
         recurs: dec %edi; jle 1f; call recurs; 1: ret; .size recurs, . - recurs
         main: mov $9, %edi; call loops; mov $9, %edi; call recurs; xor %eax, %eax; ret; .size main, . - main
         .section .note.GNU-stack\n",
    );
    folder.shell("gcc app.s -o app");
    let records = [
        "0 [unknown] 0 1 main 0 0 1",
        "1 main 5 1 loops 0 0 1",
        "1 loops 2 1 loops 0 0 8",
        "1 loops 2 1 loops 4 0 1",
        "1 loops 5 1 main a 0 1",
        "1 main f 1 recurs 0 0 1",
        "1 recurs 2 1 recurs 4 0 8",
        "1 recurs 2 1 recurs 9 0 1",
        "1 recurs 4 1 recurs 0 0 8",
        "1 recurs 9 1 recurs 9 0 8",
        "1 recurs 9 1 main 14 0 1",
    ];
    folder.write("data", records.join("\n"));
    let report = optimize(&folder, "--data data");
    assert_eq!(
        ["main", "loops", "recurs"].map(|name| calls(&report, name)),
        [[1], [1], [9]]
    );
    assert_eq!(report["summary"]["profile_stale"], 0.0);
}
