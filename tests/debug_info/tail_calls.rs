//! The frames that gdb infers for tail calls, and the `@entry` values behind them.

use crate::checks::{compare_verdicts, debug};
use crate::{built, shuffle};

const SCRIPT: &str = "set width 0\nset print frame-info location
break probe\ncommands\nbacktrace\ncontinue\nend\n";

fn compare_backtraces(compiler: &str, then: &str, options: &str) {
    let script = format!("{compiler} -O2 tail_calls.c second.c -o app; {then}");
    let folder = built(&script);
    let before = debug(&folder, "app", SCRIPT);
    for inferred in [
        "inner (value=",
        "outer (value=",
        "scaled (",
        "value=value@entry=12",
    ] {
        assert!(before.contains(inferred), "{before}");
    }
    for seed in 1..=2 {
        assert_eq!(shuffle(&folder, &format!("--shuffle {seed} {options}")), "");
        assert_eq!(debug(&folder, "out", SCRIPT), before);
    }
    // The call sites of this unit are in no blocks, but those of the other are.
    folder.write(
        "stub.c",
        "volatile int seen; int probe(int value) { return value; }",
    );
    folder.shell(&script.replace("second.c", "stub.c"));
    assert_eq!(shuffle(&folder, &format!("--shuffle 3 {options}")), "");
    compare_verdicts(&folder);
}

#[test]
fn gcc() {
    compare_backtraces("gcc -g -DSPECIALIZED", "", "");
    compare_backtraces("gcc -gdwarf-4 -gz", "", "");
    compare_backtraces("g++ -g -DSPECIALIZED", "", "");
}

#[test]
fn gcc_split() {
    compare_backtraces("gcc -g -gsplit-dwarf -DSPECIALIZED", "", "");
    compare_backtraces("gcc -gdwarf-4 -gsplit-dwarf", "dwp -e app; rm *.dwo", "");
    compare_backtraces("g++ -gdwarf-4 -gsplit-dwarf", "", "");
}

#[test]
fn clang() {
    compare_backtraces("clang -gdwarf-4", "", "");
}

#[test]
fn separate_file() {
    let split_off = "objcopy --only-keep-debug app app.debug; strip app
        objcopy --add-gnu-debuglink app.debug app";
    compare_backtraces("gcc -g", split_off, "--debug-file app.debug");
}
