//! `--check`: the user's tests decide whether there is an output, and rbolt finds the functions that fail them.

use crate::common::{Folder, stderr, stdout};

crate::tests!(
    a_passing_output_is_written,
    faults_alone_and_together,
    any_function_can_be_named,
    a_trained_program_in_place,
    checks_that_tell_nothing,
    a_wrong_program_hangs,
    the_file_is_as_under_its_name,
    a_signal_leaves_nothing,
);

/// `app a bc` fails if `a` runs from new code, or both `b` and `c` do. `$HANG` makes it wait instead.
const APP: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
extern char etext;
static char moved[128];
__attribute__((noipa)) void mark(int name) { moved[name] = (char *)__builtin_return_address(0) > &etext; }
#define MARKS(name) __attribute__((noipa)) int name(void) { mark(*#name); return 1; }
MARKS(a) MARKS(b) MARKS(c) MARKS(d) MARKS(e)
namespace space { template <class T, class U> MARKS(templated) }
int odd(void) __asm__("\"odd.$'+,\xc3\xa9\"");
MARKS(odd)
static MARKS(local)
int other(void);
int main(int count, char **words) {
    int sum = a() + b() + c() + d() + e() + space::templated<int, char>() + odd() + local() + other();
    printf("sum %d\n", sum);
    while (--count) {
        int all = 1;
        for (char *name = words[count]; *name; name++) all &= moved[*name];
        if (all) return getenv("HANG") ? pause() : 3;
    }
}
"#;

const OTHER: &str = "void mark(int);
__attribute__((noipa)) static int local(void) { mark('L'); return 1; }
int other(void) { return 2 * local() - 1; }";

fn with_app() -> Folder {
    let folder = Folder::new();
    folder.write("app.cpp", APP);
    folder.write("other.cpp", OTHER);
    folder.shell("g++ -O2 app.cpp other.cpp -o app; mkdir tmp; echo older >out");
    folder
}

fn listing(folder: &Folder) -> String {
    folder.shell("find . | sort; find . -type f -exec cksum {} + | sort")
}

/// What a run prints that must fail, and change no file.
#[track_caller]
fn failure(folder: &Folder, script: &str) -> String {
    let before = listing(folder);
    let output = folder.try_shell(&format!("export TMPDIR=$PWD/tmp; {script}"));
    let printed = stdout(&output) + &stderr(&output);
    assert_eq!(output.status.code(), Some(1), "{printed}");
    assert_eq!(listing(folder), before, "{printed}");
    printed
}

/// As the shell is to read it.
#[track_caller]
fn remedy(printed: &str) -> &str {
    let start = printed.find("--skip-funcs '").expect(printed);
    printed[start..].trim_end()
}

fn a_passing_output_is_written() {
    let folder = with_app();
    let printed = folder.shell(
        "TMPDIR=$PWD/tmp rbolt app -o out --shuffle 1 --report=report.json --check '{} && echo spoilt >{}'
         rbolt app -o unchecked --shuffle 1; cmp out unchecked",
    );
    assert!(printed.contains("the check passes"), "{printed}");
    assert_eq!(printed.matches("sum 9").count(), 1, "{printed}");
    assert!(folder.json("report.json")["summary"].is_object());
    assert_eq!(folder.shell("find . -name '*rbolt*'"), "");

    folder.write("script", "\"$RBOLT_APP\"");
    folder.shell("rbolt app -o scripted --shuffle 1 --check 'sh script'; cmp out scripted");
    let printed =
        folder.shell("rbolt app -o new --shuffle 1 --check '{} && ! {} a' 2>&1; cmp out new");
    assert!(printed.contains("but fails on the input"), "{printed}");
}

fn faults_alone_and_together() {
    let folder = with_app();
    let printed = failure(
        &folder,
        "rbolt app -o out --shuffle 1 -v --report=report.json --skip-funcs _Z1dv --check '{} a bc d e'",
    );
    for line in [
        "at fault: a() [_Z1av]\n",
        "at fault only together: b() [_Z1bv] and c() [_Z1cv]\n",
        "at fault: e() [_Z1ev]\n",
        "step: check 9: ",
        "sum 9\n",
    ] {
        assert_eq!(printed.matches(line).count(), 1, "{line} in {printed}");
    }
    assert_eq!(
        remedy(&printed),
        "--skip-funcs '_Z1av|_Z1bv|_Z1cv|_Z1ev|_Z1dv'"
    );
}

fn any_function_can_be_named() {
    let folder = with_app();
    folder.shell("strip app -o stripped");
    for (app, name) in [("app", "[_ZL5localv/2]"), ("stripped", "at fault: fn_")] {
        let rewrite = format!("rbolt {app} -o out --shuffle 1");
        let printed = failure(&folder, &format!("{rewrite} --check '{{}} t o L'"));
        assert!(printed.contains(name), "{printed}");
        folder.shell(&format!("{rewrite} {}; ./out t o L", remedy(&printed)));
        // The namesake still moves.
        assert_eq!(folder.try_shell("./out l").status.code(), Some(3));
    }
}

fn a_trained_program_in_place() {
    let folder = with_app();
    let rewrite = "rbolt app -o app --train {} --check '{} c'";
    let printed = failure(&folder, rewrite);
    assert_eq!(remedy(&printed), "--skip-funcs '_Z1cv'");
    folder.shell(&format!("{rewrite} {}; ./app c", remedy(&printed)));
    assert_eq!(folder.try_shell("./app b").status.code(), Some(3));
}

fn checks_that_tell_nothing() {
    let folder = with_app();
    let runs = Folder::new();
    // The input's run is the first.
    let on_run = |test: &str| format!("echo {{}} >>$RUNS; n=$(wc -l <$RUNS); {test}");
    for (check, cause) in [
        ("{}; exit 7", "fails on the input too (exit status: 7)"),
        ("no-such-command {}", "fails on the input too"),
        ("./app", "never uses the program"),
        ("echo {}; ./app", "never uses the program"),
        ("cmp {} app", "even with every function skipped"),
        (&on_run("[ $n != 2 ]"), "flaky"),
        (&on_run("[ $n = 1 ]"), "flaky"),
        (&on_run("[ $n = 1 -o $n -gt 3 ]"), "flaky"),
    ] {
        runs.write("log", "");
        let log = runs.path("log");
        let script = format!("RUNS={log:?} rbolt app -o out --shuffle 1 --check '{check}'");
        let printed = failure(&folder, &script);
        assert!(printed.contains(cause), "{check}: {printed}");
        assert!(!printed.contains("error: at fault"), "{check}: {printed}");
    }
    for flags in ["--dry-run --check {}", "--check-timeout 1"] {
        let output = folder.try_shell(&format!("rbolt app -o out --shuffle 1 {flags}"));
        assert_eq!(output.status.code(), Some(2), "{flags}");
    }
}

/// Waits until the processes that `file` lists have ended, which fails if they don't.
fn all_end(file: &str) -> String {
    format!(
        "test -s {file}; for pid in $(cat {file}); do
           timeout 20 sh -c \"while grep -qs '^State:.[^Z]' /proc/$pid/status; do sleep 0.1; done\"
         done"
    )
}

fn a_wrong_program_hangs() {
    let (folder, notes) = (with_app(), Folder::new());
    let pids = notes.path("pids");
    // Only the first wrong run hangs, as each costs the whole limit.
    let printed = failure(
        &folder,
        &format!(
            "rbolt app -o out --shuffle 1 --check \
             '{{}} a && exit; test -e {pids:?} && exit 1; HANG=1 {{}} a & echo $! >{pids:?}; wait'"
        ),
    );
    assert!(printed.contains("output (stopped after "), "{printed}");
    assert_eq!(remedy(&printed), "--skip-funcs '_Z1av'");
    notes.shell(&all_end("pids"));

    let script = "rbolt app -o out --shuffle 1 --check 'sleep 600; {}' --check-timeout 1";
    let printed = failure(&folder, script);
    assert!(printed.contains("too (stopped after 1 s)"), "{printed}");
}

fn the_file_is_as_under_its_name() {
    let folder = Folder::new();
    folder.write("base.c", "int base(void) { return 4; }");
    folder.write("top.c", "int base(); int top() { return base() + 1; }");
    folder.write(
        "app.c",
        "#include <string.h>
         int top(void);
         int main(int c, char **v) { return top() != 5 || strcmp(strrchr(*v, '/'), \"/tool\"); }",
    );
    let printed = folder.shell(
        r#"mkdir -p 'a b'/{bin,lib,base}; cd 'a b'
           gcc -shared -fPIC ../base.c -o base/libbase.so
           gcc -shared -fPIC ../top.c -Lbase -lbase '-Wl,-rpath,$ORIGIN/../base' -o lib/libtop.so
           gcc ../app.c -Llib -ltop '-Wl,-rpath,$ORIGIN/../lib' -o ../app
           rbolt -q ../app -o bin/tool --shuffle 1 --check {}
           mv lib/libtop.so ..
           rbolt -q ../libtop.so -o lib/libtop.so --shuffle 1 --check 'LD_LIBRARY_PATH=$(dirname {}) bin/tool'
           bin/tool; find . ! -type d | sort"#,
    );
    assert_eq!(printed, "./base/libbase.so\n./bin/tool\n./lib/libtop.so\n");
}

fn a_signal_leaves_nothing() {
    let folder = with_app();
    let before = listing(&folder);
    folder.shell(&format!(
        "TMPDIR=$PWD/tmp rbolt app -o out --shuffle 1 --report=report.json --check-timeout 600 \
           --check 'HANG=1 {{}} a & {{}} a || {{ echo $! >pids; kill $PPID; }}; wait' && status=0 || status=$?
         [ $status = 143 ]; {}; rm pids",
        all_end("pids")
    ));
    assert_eq!(listing(&folder), before);
}
