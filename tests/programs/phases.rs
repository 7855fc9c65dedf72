//! On AArch64, an instrumented program samples its phases, and its hot code is spread over the cache's sets by them.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::architecture::QEMU;
use crate::common::Folder;

crate::tests!(
    phases_save_misses,
    phases_repeat_and_survive_conversion,
    a_warm_up_leaves_no_phases,
    damaged_snapshots_change_only_the_order,
    racing_threads_lose_no_counts,
);

const FUNCTIONS: usize = 130;
const ROUNDS: usize = 1500;
/// Where a counter file has its version.
const VERSION: usize = 8;

/// Each of three phases runs its own arm of every function: nearly a cacheful, scattered over all the hot code.
/// The argument is a number of threads, which run the same.
fn source() -> String {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut functions, mut calls) = (String::new(), String::new());
    for number in 0..FUNCTIONS {
        let arms = [0, 1, 2].map(|phase| {
            let length = random.random_range(2..30);
            format!(
                r#"if (phase == {phase}) __asm__(".rept {length}; add %0, %0, {number} + {phase}; .endr" : "+r"(x));"#
            )
        });
        let arms = arms.join(" else ");
        functions += &format!(
            "long f{number}(long x, int phase) {{ {arms} return x; }}
            long (*volatile p{number})(long, int) = f{number};
            void idle{number}(volatile int *p) {{ while (*p) if (p[1]) p[2]++; else if (p[3]) p[4]++; }}\n"
        );
        calls += &format!("x = p{number}(x, phase);");
    }
    format!(
        r#"#include <pthread.h>
        #include <stdio.h>
        #include <stdlib.h>
        {functions}
        void *work(void *unused) {{
          long x = 0;
          for (int phase = 0, round = 0; round < 6 * {ROUNDS}; phase = ++round / ({ROUNDS} / 4) % 3) {{ {calls} }}
          return (void *)x;
        }}
        int main(int count, char **words) {{
          pthread_t threads[8];
          int others = count > 1 ? atoi(words[1]) - 1 : 0;
          for (int i = 0; i < others; i++) pthread_create(threads + i, 0, work, 0);
          printf("%ld\n", (long)work(0));
          for (int i = 0; i < others; i++) pthread_join(threads[i], 0);
        }}"#
    )
}

/// With `app`, its instrumented copy, and the counts of one run of that.
fn trained(threads: u32) -> Folder {
    let folder = Folder::new();
    folder.write("app.c", source());
    folder.shell(&format!(
        "aarch64-linux-gnu-gcc -O1 -pthread app.c -o app; rbolt instrument app -o counting --profile-dir counts
        cmp <({QEMU} counting {threads}) <({QEMU} app)"
    ));
    assert_eq!(folder.read(&counter_file(&folder))[VERSION], 4);
    folder
}

fn counter_file(folder: &Folder) -> String {
    folder.shell("ls counts/*.counts").trim().to_owned()
}

/// Optimizes with the counts alone, as `plain`. BOLT's format has no phases.
const WITHOUT_PHASES: &str =
    "rbolt profile convert counts --binary app -o app.fdata; rbolt app -o plain --data app.fdata";

fn hot_code(folder: &Folder, name: &str) -> String {
    folder.shell(&format!("llvm-nm -n {name} | grep ' f[0-9]*$'"))
}

fn phases_save_misses() {
    let folder = trained(1);
    folder.compile(
        "gcc",
        "bench-binaries/arm64-misses.c",
        "-O2 -shared -fPIC",
        "misses.so",
    );
    folder.shell(&format!(
        "{WITHOUT_PHASES}; rbolt app -o spread --data counts"
    ));
    let [plain, spread] = ["plain", "spread"].map(|name| {
        let counts = folder.shell(&format!(
            "cmp <({QEMU} -plugin ./misses.so,out={name}.misses {name}) <({QEMU} app); cat {name}.misses"
        ));
        counts.split(' ').nth(2).unwrap().parse::<u64>().unwrap()
    });
    assert!(3 * spread < 2 * plain, "{spread} misses, against {plain}");
    let hot_size = |name| folder.shell(&format!("llvm-size -A {name} | grep text.hot"));
    assert_eq!(hot_size("plain"), hot_size("spread"));
}

fn phases_repeat_and_survive_conversion() {
    trained(1).shell(&format!(
        "rbolt app -o first --data counts --threads 1
        RBOLT_PROFILE_DIR=$PWD/again {QEMU} counting 1; rbolt app -o second --data again; cmp first second
        rbolt profile convert counts --binary app -o app.profile; rbolt app -o third --data app.profile; cmp first third"
    ));
}

fn a_warm_up_leaves_no_phases() {
    let folder = trained(1);
    folder.shell(&format!(
        "rbolt app -o spread --data counts; rbolt profile reset counts; {QEMU} counting 1
        {WITHOUT_PHASES}; rbolt app -o later --data counts"
    ));
    assert_ne!(hot_code(&folder, "spread"), hot_code(&folder, "plain"));
    assert_eq!(hot_code(&folder, "later"), hot_code(&folder, "plain"));
}

fn damaged_snapshots_change_only_the_order() {
    let folder = trained(1);
    let (name, mut random) = (counter_file(&folder), Xoshiro256PlusPlus::seed_from_u64(0));
    let mut bytes = folder.read(&name);
    let size = bytes.len();
    // The slots take 64 bytes for each of over 1,024 counters.
    random.fill(&mut bytes[size - (64 << 10)..]);
    folder.write(&name, &bytes);
    folder.shell(&format!(
        "rbolt app -o out --data counts; cmp <({QEMU} out) <({QEMU} app)"
    ));
    folder.write(&name, &bytes[..size - 1]);
    folder.assert_refuses("rbolt app -o out --data counts", "truncated");
}

fn racing_threads_lose_no_counts() {
    let folder = trained(3);
    let records = folder.shell(&format!(
        "{WITHOUT_PHASES}; rbolt app -o out --data counts; cmp <({QEMU} out) <({QEMU} app); grep '^1 work .* 1 f' app.fdata"
    ));
    let exact = format!(" 0 0 {}", 3 * 6 * ROUNDS);
    let calls = records.lines().filter(|line| line.ends_with(&exact));
    assert_eq!(calls.count(), FUNCTIONS, "{records}");
}
