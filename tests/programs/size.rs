//! What keeps the output small: old unwind tables are cut out, and code that seldom or never runs stays where it is.

use object::{Object, ObjectSegment};

use crate::common::Folder;
use crate::inspect;

crate::tests![
    old_unwind_tables_leave_the_file,
    a_program_that_names_its_unwind_tables_keeps_them,
    a_hole_elsewhere_fails_verification,
    never_run_blocks_stay_in_the_old_body,
    no_trampoline_covers_a_case_that_was_lost_from_sight,
    start_up_code_stays_only_in_a_large_program,
    compact_copies_only_what_runs_often,
    compact_leaves_an_interpreter_s_rare_handlers_behind,
    shared_unwind_entries_unwind_from_every_instruction,
];

const FILLERS: usize = 4000;

/// A program that throws through old and new code, and has over 64 KiB of unwind tables.
fn with_large_tables() -> Folder {
    let folder = Folder::new();
    let filler = |number| {
        format!(
            ".type f{number}, @function; f{number}: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16
             mov ${number}, %eax; pop %rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc\n"
        )
    };
    let fillers: String = (0..FILLERS).map(filler).collect();
    folder.write(
        "fillers.s",
        fillers + ".section .note.GNU-stack, \"\", @progbits\n",
    );
    folder.write(
        "app.cpp",
        r#"#include <stdio.h>
           __attribute__((noipa)) void thrower(int x) { if (x) throw x; }
           __attribute__((noipa)) void unmoved(int x) { thrower(x); puts("returned"); }
           int main(int argc, char **) { try { unmoved(argc); } catch (int x) { printf("caught %d\n", x); } }"#,
    );
    folder.shell("g++ -O2 -fPIE -c app.cpp fillers.s");
    folder
}

const REWRITE: &str = "rbolt app -o out --shuffle 1 --skip-funcs '.*unmoved.*|f[0-9]+' >log";

fn has_old_tables(folder: &Folder) -> bool {
    let bytes = folder.read("out");
    inspect::parse(&bytes)
        .section_by_name(".rbolt.old.eh_frame")
        .is_some()
}

fn old_unwind_tables_leave_the_file() {
    let folder = with_large_tables();
    for flags in [
        "",
        "-no-pie",
        "-Wl,-z,noseparate-code",
        "-fuse-ld=gold",
        "-fuse-ld=lld",
        "-fuse-ld=lld -no-pie",
        "-fuse-ld=mold",
    ] {
        let runs = folder.shell(&format!(
            "g++ app.o fillers.o {flags} -o app; {REWRITE}; ./out
             for tool in strip llvm-strip eu-strip objcopy; do cp out copy; $tool copy 2>&1; ./copy; done"
        ));
        assert_eq!(runs, "caught 1\n".repeat(5), "{flags}");
        assert!(!has_old_tables(&folder), "{flags}");
        folder.shell("strip app out");
        let growth = folder.read("out").len() - folder.read("app").len();
        assert!(growth <= 5 * 4096, "{flags}: {growth} bytes");
    }
}

/// A static program registers them by address, from start-up code that only a symbol shows to be a function.
fn a_program_that_names_its_unwind_tables_keeps_them() {
    let folder = with_large_tables();
    folder.write(
        "reader.c",
        "extern const char __GNU_EH_FRAME_HDR[]; const char *volatile header = __GNU_EH_FRAME_HDR;
         __attribute__((constructor)) void check(void) { if (*header != 1) __builtin_trap(); }",
    );
    for link in [
        "-static",
        "-static -s",
        "-static -s -Wl,--eh-frame-hdr",
        "-xc reader.c",
        "-xc reader.c -no-pie -s",
    ] {
        let runs = folder.shell(&format!(
            "g++ app.o fillers.o {link} -o app; {REWRITE}; ./out"
        ));
        assert_eq!(runs, "caught 1\n", "{link}");
        assert!(has_old_tables(&folder), "{link}");
    }
}

fn a_hole_elsewhere_fails_verification() {
    let folder = with_large_tables();
    folder.shell(&format!("g++ app.o fillers.o -o app; {REWRITE}"));
    let (old, mut bytes) = (folder.read("app"), folder.read("out"));
    let sizes = |bytes| -> Vec<_> {
        inspect::parse(bytes)
            .segments()
            .map(|load| load.size())
            .collect()
    };
    let (before, after) = (sizes(&old), sizes(&bytes));
    let (size, _) = after
        .into_iter()
        .zip(before)
        .find(|(after, before)| after < before)
        .unwrap();
    // The segment's sizes in the file and in memory, which now leave out the end of `.rodata`.
    let fields = |size: u64| size.to_le_bytes().repeat(2);
    let place = bytes
        .windows(16)
        .position(|found| found == fields(size))
        .unwrap();
    bytes[place..place + 16].copy_from_slice(&fields(size - 8));
    folder.write("out", bytes);
    folder.assert_refuses("rbolt verify app out", "extent");
}

fn never_run_blocks_stay_in_the_old_body() {
    let folder = Folder::new();
    // Each has a kilobyte that runs only with an argument, in a loop that must get back to the copy.
    let function = |number| {
        format!(
            r#"__attribute__((noipa)) long f{number}(long x, int rare) {{
                 for (int i = 0; i < 4; i++) {{
                   if (rare == i) __asm__ volatile(".rept 256; add $3, %0; .endr" : "+r"(x));
                   __asm__ volatile("imul ${number}, %0; add $1, %0" : "+r"(x));
                 }}
                 return x;
               }}"#
        )
    };
    let numbers = || 1..=600;
    let calls: String = numbers()
        .map(|number| format!("x ^= f{number}(x, rare);"))
        .collect();
    folder.write(
        "app.c",
        format!(
            r#"#include <stdio.h>
               {}
               int main(int argc, char **argv) {{ long x = 1; int rare = argc - 2; {calls} printf("%ld\n", x); }}"#,
            numbers().map(function).collect::<String>()
        ),
    );
    folder.shell("gcc -O1 app.c -o app; rbolt app -o out --train '{}' --report=report.json");
    let cold = folder.json("report.json")["summary"]["cold_bytes"]
        .as_u64()
        .unwrap();
    assert!((2 << 10..8 << 10).contains(&cold), "{cold} of over 600 KiB");
    for arguments in ["", "a", "a b", "a b c d"] {
        folder.shell(&format!("cmp <(./app {arguments}) <(./out {arguments})"));
    }

    // gdb can't stop in an old body, so what it would debug is copied whole.
    folder.shell("gcc -O1 -g app.c -o app; rbolt instrument app -o counting --profile-dir counts; ./counting");
    for (options, is_whole) in [
        ("", true),
        ("--no-debug-update", false),
        ("--compact", false),
    ] {
        folder.shell(&format!("rbolt app -o out --data counts {options}"));
        let map = inspect::address_map(&inspect::parse(&folder.read("out")));
        assert_eq!(map.trampolines.is_empty(), is_whole, "{options}");
    }
}

/// The case's address passes through a global, and the case lies two bytes into what looks like one block.
fn no_trampoline_covers_a_case_that_was_lost_from_sight() {
    let folder = Folder::new();
    folder.write(
        "choose.s",
        r#".globl choose; .type choose, @function
           choose: .cfi_startproc
             mov $5, %eax; test %esi, %esi; jz 1f
             lea table(%rip), %rdx; movslq (%rdx,%rdi,4), %rcx; add %rdx, %rcx
             lea kept(%rip), %rdx; mov %rcx, (%rdx); jmp *(%rdx)
           1: add $100, %eax; add $100, %eax; jmp 2f
           2: xor %eax, %eax
           .Lcase: add $2, %eax; add $3, %eax; ret
           .cfi_endproc; .size choose, . - choose
           .section .rodata; table: .long .Lcase - table
           .data; kept: .quad 0
           .section .note.GNU-stack, "", @progbits
        "#,
    );
    folder.write(
        "app.c",
        "int choose(long, int); int main(void) { return choose(0, 1) != 10 || choose(0, 0) != 5; }",
    );
    folder.shell(
        "gcc -O2 app.c choose.s -o app; ./app
         for seed in {1..100}; do rbolt app -o out --shuffle $seed >log; ./out; done",
    );
}

/// `count` functions of a kilobyte that run once, and `hot`, which has a rare side that runs too.
fn with_start_up(count: usize) -> Folder {
    let folder = Folder::new();
    let function = |number| {
        format!(
            r#"__attribute__((noipa)) long once{number}(long x) {{
                 __asm__ volatile(".rept 256; add ${number} & 63, %0; .endr" : "+r"(x));
                 return x ^ {number};
               }}"#
        )
    };
    let calls = (0..count).map(|number| format!("x = once{number}(x);"));
    folder.write(
        "app.c",
        format!(
            r#"#include <stdio.h>
               {}
               __attribute__((noipa)) long hot(long x, long i) {{
                 if (i % 100000 == 0) __asm__ volatile(".rept 500; add $5, %0; .endr" : "+r"(x));
                 __asm__ volatile(".rept 5000; add $1, %0; .endr" : "+r"(x));
                 return x * 3;
               }}
               int main(void) {{ long x = 1; {} for (long i = 0; i < 200000; i++) x = hot(x, i); printf("%ld\n", x); }}"#,
            (0..count).map(function).collect::<String>(),
            calls.collect::<String>()
        ),
    );
    folder.shell(
        "gcc -O1 app.c -o app; rbolt instrument app -o counting --profile-dir counts; ./counting",
    );
    folder
}

/// The report's summary, and how many functions stay because they run seldom.
fn optimized(folder: &Folder, options: &str) -> (serde_json::Value, usize) {
    folder.shell(&format!(
        "rbolt app -o out --data counts --report=report.json {options}; cmp <(./app) <(./out)"
    ));
    let report = folder.json("report.json");
    let left = report["left_alone"].as_array().unwrap().iter();
    let seldom = left.filter(|it| it["reason"] == "seldom_run").count();
    (report["summary"].clone(), seldom)
}

fn start_up_code_stays_only_in_a_large_program() {
    assert_eq!(optimized(&with_start_up(100), "").1, 0);
    let stay = optimized(&with_start_up(800), "").1;
    assert!((60..=800 / 4 + 8).contains(&stay), "{stay}");
}

fn compact_copies_only_what_runs_often() {
    let folder = with_start_up(100);
    let (summary, stay) = optimized(&folder, "--compact");
    assert!(stay >= 100, "{stay}");
    let bytes = ["hot_bytes", "warm_bytes", "cold_bytes"].map(|it| summary[it].as_u64().unwrap());
    assert!(
        (20_000..21_500).contains(&bytes.iter().sum::<u64>()),
        "{bytes:?}"
    );
    assert!(summary["profile_optimized"].as_f64().unwrap() > 0.99);
}

/// Its flow isn't known, so the ways back may replace only whole instructions.
fn compact_leaves_an_interpreter_s_rare_handlers_behind() {
    let folder = Folder::new();
    let handler = |number| {
        format!(
            r#"op{number}: __asm__ volatile(".rept 50; add ${number}, %0; .endr" : "+r"(x));
               if (x & 1) x = x * 77777 + {number};
               goto *ops[*code++];"#
        )
    };
    let labels: String = (0..20).map(|number| format!("&&op{number}, ")).collect();
    folder.write(
        "app.c",
        format!(
            r#"#include <stdio.h>
               __attribute__((noipa)) long run(const char *code, long x) {{
                 static const void *const ops[] = {{ {labels} &&end }};
                 goto *ops[*code++];
                 {}
                 end: return x;
               }}
               int main(int argc, char **argv) {{
                 char code[1001] = {{ [1000] = 20 }};
                 for (int i = 0; i < 1000; i++) code[i] = i % (argc > 1 ? 20 : 2);
                 printf("%ld\n", run(code, argc));
               }}"#,
            (0..20).map(handler).collect::<String>()
        ),
    );
    for flags in ["-O2", "-O2 -fno-pie -no-pie", "-O0", "-O2 -s"] {
        folder.shell(&format!(
            "gcc {flags} app.c -o app; rbolt app -o out --train '{{}}' --compact --report=report.json
             cmp <(./app) <(./out); cmp <(./app all) <(./out all)"
        ));
        let summary = &folder.json("report.json")["summary"];
        let [hot, cold] = ["hot_bytes", "cold_bytes"].map(|it| summary[it].as_u64().unwrap());
        assert!(hot > 400 && hot + cold < 2000, "{flags}: {hot} {cold}");
    }
}

/// A signal comes after each instruction, and libgcc must find `main` from there.
fn shared_unwind_entries_unwind_from_every_instruction() {
    let folder = Folder::new();
    let function = |number: usize| {
        format!(
            "__attribute__((noipa)) long f{number}(long x) {{
               volatile long kept[{number}]; kept[0] = x;
               return x % 3 ? f{}(x + 1) * x + kept[0] : f{0}(x + 2) ^ x;
             }}",
            number - 1
        )
    };
    folder.write(
        "app.c",
        format!(
            r#"#include <execinfo.h>
               #include <signal.h>
               #include <stdio.h>
               static void *outermost; static long steps, lost;
               static void step(int signal) {{
                 void *frames[64]; int count = backtrace(frames, 64);
                 steps++; lost += frames[count - 1] != outermost;
               }}
               __attribute__((noipa)) long f0(long x) {{ return x; }}
               {}
               __attribute__((naked, noipa)) static void flip(void) {{
                 __asm__("pushf; .cfi_adjust_cfa_offset 8; xorl $256, (%rsp); popf; .cfi_adjust_cfa_offset -8; ret");
               }}
               int main(int argc, char **argv) {{
                 void *frames[64]; outermost = frames[backtrace(frames, 64) - 1];
                 signal(SIGTRAP, step);
                 if (argc > 1) flip();
                 for (int i = 0; i < 9; i++) f20(i);
                 if (argc > 1) flip();
                 printf("%d %ld\n", steps > 1000, lost);
               }}"#,
            (1..=20).map(function).collect::<String>()
        ),
    );
    folder.shell("gcc -O2 app.c -o app");
    for how in ["--train '{}'", "--shuffle 1", "--shuffle 2"] {
        let entries = ["", "--compact"].map(|compact| {
            let runs = folder.shell(&format!(
                "rbolt app -o out {how} {compact} >log 2>&1; ./out trace"
            ));
            assert_eq!(runs, "1 0\n", "{how} {compact}");
            folder.shell("readelf -wf out").matches(" FDE ").count()
        });
        assert!(entries[1] + 10 < entries[0], "{how}: {entries:?}");
    }
}
