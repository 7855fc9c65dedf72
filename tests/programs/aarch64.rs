//! What the matrix doesn't show of AArch64: that the verifier catches damage, that counts are exact, and that outputs
//! suit every processor and page size.

use object::LittleEndian as LE;
use object::Object;
use object::elf::PT_LOAD;
use object::read::elf::ProgramHeader;

use crate::architecture::{QEMU, with_bti};
use crate::common::{Folder, stderr};
use crate::inspect;
use crate::verification::Subject;

crate::tests!(
    every_changed_instruction_is_caught,
    changed_tail_calls_are_caught,
    rules_that_are_switched_off,
    tail_calls_go_straight_to_their_callees,
    branches_to_cold_code_need_veneers_only_if_it_is_far,
    hot_branches_leave_for_the_old_body_by_the_cold_fragment,
    an_interpreter_s_dispatch_is_short,
    marks_are_enforced,
    a_masked_address_is_still_measured,
    counts_are_exact_with_threads_and_forks,
    outputs_load_on_every_page_size,
    the_oldest_processors_run_all_added_code,
    a_profile_of_another_architecture_is_refused,
    debuggers_find_lines_in_copies,
    a_folder_is_trained_through_qemu,
    llvm_bolt_s_command_lines_work,
);

const GCC: &str = "aarch64-linux-gnu-gcc";

fn built(case: &str, flags: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(GCC, &format!("tests/programs/cases/{case}"), flags, "app");
    folder
}

fn every_changed_instruction_is_caught() {
    damage_each_word("switches.c", &with_bti());
}

/// At a fixed address, comparisons take other instructions.
fn changed_tail_calls_are_caught() {
    damage_each_word("tail_calls.c", "");
    damage_each_word("tail_calls.c", "-fno-pie -no-pie");
}

/// One bit of each word of the copies and the clones, which goes round all 32. With `-g`, all blocks are copied.
fn damage_each_word(case: &str, flags: &str) {
    let subject = Subject::new(GCC, case, &format!("-O2 -g {flags}"));
    let (elf, mut damaged) = (subject.elf(), vec![Vec::new(); 8]);
    let names = [".text.hot", ".rodata.rbolt"].into_iter();
    for (address, bit) in names
        .filter(|name| elf.section_by_name(name).is_some())
        .flat_map(|name| subject.section(name).step_by(4))
        .zip((0..32).cycle().step_by(7))
    {
        let word = u32::from_le_bytes(
            inspect::bytes_at(&elf, address..address + 4)
                .try_into()
                .unwrap(),
        );
        // Nothing runs padding, a `bti` may take more kinds of branch, and `b` may lead to another that goes the same way.
        if word != 0 && word | 0xc0 != 0xd503_24df && word >> 26 != 5 {
            damaged[bit as usize % 8].push(address + bit / 8);
        }
    }
    for (bit, addresses) in damaged.into_iter().enumerate() {
        assert!(addresses.len() > 5);
        subject.assert_catches(addresses, 1 << bit, "differs from its origin");
    }
}

fn rules_that_are_switched_off() {
    let (lookups, tail_calls) = (
        built("written_lookups.c", "-O2"),
        built("tail_calls.c", "-O2"),
    );
    for (rule, command, cause) in [
        ("TwinRegisters", "--shuffle 1", "may not hold its target"),
        ("TableBase", "--shuffle 1", "neither proved nor guarded"),
        ("TableIndex", "--shuffle 1", "may lie past its table"),
        ("TableLeftovers", "--shuffle 1", "leaves another value in x"),
        ("ProbeRows", "instrument", "has a wrong unwind row"),
    ] {
        let folder = if rule == "TwinRegisters" {
            &tail_calls
        } else {
            &lookups
        };
        let said = stderr(&folder.try_shell(&format!(
            "RBOLT_WITHOUT_RULE={rule} rbolt {command} app -o out"
        )));
        assert!(said.contains(cause), "{rule}: {said}");
    }
}

/// Optimizes `app` as `out`, which must print the same, and gives a function's hot code there by its name.
fn trained(folder: &Folder) -> impl Fn(&str) -> String {
    folder.shell(&format!(
        "rbolt app -o out --train '{QEMU} {{}}'; cmp <({QEMU} app) <({QEMU} out)"
    ));
    |name| {
        folder.shell(&format!(
            "llvm-objdump --no-show-raw-insn --disassemble-symbols={name} out"
        ))
    }
}

/// Speculative load hardening passes each loaded value through an `and`.
fn a_masked_address_is_still_measured() {
    let folder = Folder::new();
    for way in [
        "MINUS_ONE",
        "IN_LOCALS",
        "IN_GLOBALS",
        "AROUND_ANOTHER",
        "AFTER_DISPATCH -DSPILLED",
    ] {
        for level in ["-O0", "-O2"] {
            let flags =
                format!("--target=aarch64-linux-gnu {level} -mspeculative-load-hardening -D{way}");
            folder.compile(
                "clang",
                "tests/programs/cases/measured_code.c",
                &flags,
                "app",
            );
            folder.shell(&format!(
                "rbolt app -o out --shuffle 484029; cmp <({QEMU} app) <({QEMU} out) # {flags}"
            ));
        }
    }
}

fn tail_calls_go_straight_to_their_callees() {
    for flags in ["-O2", "-O2 -fno-pie -no-pie"] {
        let folder = built("tail_calls.c", flags);
        let code_of = trained(&folder);
        for function in ["through_pointer", "after_a_call"] {
            let code = code_of(function);
            assert!(
                ["<twice>", "<negated>", "<squared>"]
                    .iter()
                    .all(|it| code.contains(it)),
                "{code}"
            );
        }
        assert!(!code_of("changed").contains("<twice>"));
        let code = code_of("maybe_to_the_library");
        assert!(code.contains("br\tx17") && !code.contains("@plt"), "{code}");
    }
}

/// Functions without unwind entries are copied whole, so one's cold code lies beyond all of the other's.
fn branches_to_cold_code_need_veneers_only_if_it_is_far() {
    for (length, needs_veneers) in [(10, false), (270_000, true)] {
        let folder = Folder::new();
        let function = |name: &str, step: u32| {
            format!(
                r#"__asm__(".text; .type {name}, @function; {name}: cbz x0, 1f; ret\n"
                "1: .rept {length}; add x0, x0, #{step}; .endr; ret; .size {name}, . - {name}"); long {name}(long);"#
            )
        };
        let main = "int main(int count) { return first(count) - second(count); }";
        folder.write(
            "app.c",
            [&function("first", 1), &function("second", 2), main].join("\n"),
        );
        folder.shell(&format!("{GCC} -O2 -w app.c -o app"));
        let code = trained(&folder)("first");
        assert!(code.contains("<first.cold>"), "{code}");
        assert_eq!(code.contains("\tb\t"), needs_veneers, "{code}");
    }
}

/// The block that never runs is too large to get a copy.
fn hot_branches_leave_for_the_old_body_by_the_cold_fragment() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        r#"__asm__(".text; .type work, @function; work: .cfi_startproc; cbz x0, 1f; ret\n"
          "1: .rept 5000; add x0, x0, #1; .endr; ret; .cfi_endproc; .size work, . - work");
        long work(long);
        int main(int count) { long sum = 0; for (int i = 1; i < 5000; i++) sum += work(count > 1 ? 0 : i); printf("%ld\n", sum); }"#,
    );
    folder.shell(&format!("{GCC} -O2 -w app.c -o app"));
    let code = trained(&folder)("work");
    assert!(
        code.contains("<work.cold>") && !code.contains("\tb\t"),
        "{code}"
    );
    folder.shell(&format!("cmp <({QEMU} app cold) <({QEMU} out cold)"));
}

/// The calls keep the table's address from being proved, so each dispatch has a guard.
fn an_interpreter_s_dispatch_is_short() {
    let each = |text: &str| String::from_iter((0..64).map(|it| text.replace('N', &it.to_string())));
    let folder = Folder::new();
    folder.write(
        "app.c",
        format!(
            r#"#include <stdio.h>
            __attribute__((noipa)) unsigned long mix(unsigned long x) {{ return x * 6364136223846793005 + 1; }}
            int main(void) {{
              static void *const labels[] = {{{}}};
              void *const *table = labels;
              __asm__("" : "+r"(table));
              unsigned long x = 1, steps = 0, op = 0;
              {}
              end: printf("%lu\n", x);
            }}"#,
            each("&&opN, "),
            each("opN: x = mix(x + N + op); if (++steps > 99999) goto end; goto *table[op = x >> 58];\n")
        ),
    );
    folder.shell(&format!(
        "{GCC} -O2 -fno-gcse -fno-crossjumping -fno-pie -no-pie app.c -o app"
    ));
    let code = trained(&folder)("main");
    let names = Vec::from_iter(code.lines().filter_map(|it| it.split('\t').nth(1)));
    let short = (names.windows(5)).filter(|it| it == &["sub", "sub", "cbnz", "adrp", "ldrsw"]);
    assert!(short.count() >= 16, "{code}");
}

/// Or else the matrix's rows with BTI would show nothing.
fn marks_are_enforced() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        r#"__asm__(".text; .type bare, @function; bare: .cfi_startproc; ret; .cfi_endproc; .size bare, 4");
        void bare(void); int marked(void) { return 0; }
        void (*volatile pointers[])(void) = {(void *)marked, bare};
        int main(int count, char **words) { pointers[count - 1](); return 0; }"#,
    );
    folder.shell(&format!(
        "{GCC} -O2 -w {} app.c -o app; rbolt app -o out --shuffle 1 --hugify; {QEMU} out",
        with_bti()
    ));
    let said = stderr(&folder.try_shell(&format!("ulimit -c 0; {QEMU} out bare")));
    assert!(said.contains("Illegal instruction"), "{said}");
}

fn counts_are_exact_with_threads_and_forks() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        r"#include <pthread.h>
        #include <sys/wait.h>
        #include <unistd.h>
        volatile int sink;
        __attribute__((noipa)) void seldom(void) { sink++; }
        __attribute__((noipa)) void often(int round) { if (round % 4 == 0) seldom(); sink++; }
        void (*volatile pointer)(int) = often;
        void *work(void *unused) { for (int round = 0; round < 100000; round++) pointer(round); return 0; }
        int main(void) {
          pthread_t threads[3];
          int child = fork();
          for (int i = 0; i < 3; i++) pthread_create(threads + i, 0, work, 0);
          for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
          if (child) wait(0);
        }",
    );
    for protection in ["", &with_bti()] {
        let records = folder.shell(&format!(
            "rm -rf counts; {GCC} -O2 -pthread {protection} app.c -o app; rbolt instrument app -o counting --profile-dir counts
            {QEMU} counting; rbolt profile convert counts --binary app -o app.fdata >log; cat app.fdata"
        ));
        for (caller, callee, count) in [("work", "often", 600_000), ("often", "seldom", 150_000)] {
            let is_call = |line: &str| {
                line.starts_with(&format!("1 {caller} "))
                    && line.ends_with(&format!(" 1 {callee} 0 0 {count}"))
            };
            assert!(records.lines().any(is_call), "{records}");
        }
    }
}

/// QEMU would run them anyway, so this looks at the headers.
fn outputs_load_on_every_page_size() {
    for (flags, page_size) in [
        ("-pie", 64 << 10),
        ("-static", 64 << 10),
        ("-Wl,-z,max-page-size=16384", 16 << 10),
    ] {
        let folder = built("switches.c", &format!("-O2 {flags}"));
        folder.shell("rbolt app -o shuffled --shuffle 1; rbolt instrument app -o counting");
        for name in ["shuffled", "counting"] {
            let bytes = folder.read(name);
            let headers = inspect::parse(&bytes).elf_program_headers();
            let loads = Vec::from_iter(headers.iter().filter(|it| it.p_type(LE) == PT_LOAD));
            assert!(
                loads
                    .iter()
                    .all(|it| it.p_vaddr(LE).wrapping_sub(it.p_offset(LE)) % page_size == 0)
            );
            for [low, high] in loads
                .array_windows()
                .filter(|[low, high]| low.p_flags(LE) != high.p_flags(LE))
            {
                let end = low.p_vaddr(LE) + low.p_memsz(LE);
                assert!(
                    end.div_ceil(page_size) <= high.p_vaddr(LE) / page_size,
                    "{flags} {name}"
                );
            }
        }
    }
}

fn the_oldest_processors_run_all_added_code() {
    let run = "qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu";
    built("switches.c", "-O2").shell(&format!(
        "rbolt app -o out --hugify --train '{run} {{}}'; cmp <({run} app) <({run} out)"
    ));
}

fn a_profile_of_another_architecture_is_refused() {
    let folder = built("switches.c", "-O2");
    folder.shell(&format!(
        "mkdir x86; gcc -O2 switches.c -o x86/app; rbolt instrument x86/app -o counting --profile-dir x86.counts; ./counting
        rbolt profile convert x86.counts --binary x86/app -o x86.profile; perf record -N -q -e cpu-clock -o x86.data x86/app
        perf record -N -q -e cpu-clock -o - -- sh -c 'x86/app >/dev/null' >x86.pipe
        rbolt instrument app -o counting --profile-dir arm.counts; {QEMU} counting"
    ));
    for profile in ["x86.counts", "x86.profile", "x86.data", "x86.pipe"] {
        folder.assert_refuses(
            &format!("rbolt app -o out --data {profile}"),
            "for x86-64, and this one is for AArch64",
        );
    }
    folder.assert_refuses(
        "rbolt x86/app -o out --data arm.counts",
        "for AArch64, and this one is for x86-64",
    );
}

fn debuggers_find_lines_in_copies() {
    for compiler in [GCC, "clang --target=aarch64-linux-gnu -fuse-ld=lld"] {
        let folder = Folder::new();
        folder.compile(
            compiler,
            "tests/programs/cases/switches.c",
            "-O2 -g -mbranch-protection=standard",
            "app",
        );
        folder.shell("rbolt app -o out --shuffle 1 --fatal-warnings");
        let map = inspect::address_map(&inspect::parse(&folder.read("out")));
        let copied = Vec::from_iter(
            map.origins
                .iter()
                .filter(|it| it.is_copied && it.old % 4 == 0),
        );
        let lines = |file: &str, addresses: Vec<String>| {
            folder.shell(&format!(
                "llvm-addr2line -ie {file} {} | sed 's/ (disc.*//'",
                addresses.join(" ")
            ))
        };
        let before = lines(
            "app",
            copied.iter().map(|it| format!("{:#x}", it.old)).collect(),
        );
        assert!(before.matches("switches.c:").count() > 100);
        assert_eq!(
            lines(
                "out",
                copied.iter().map(|it| format!("{:#x}", it.new)).collect()
            ),
            before
        );
    }
}

fn a_folder_is_trained_through_qemu() {
    let folder = Folder::new();
    folder.write("work.c", "long work(long x) { for (int i = 0; i < 3000000; i++) x = x & 1 ? 3 * x + 1 : x / 2 + i; return x; }");
    folder.write("main.c", r#"int printf(const char *, ...); long work(long); int main(void) { printf("%ld\n", work(7)); }"#);
    folder.shell(&format!(
        "mkdir -p app/bin app/lib; {GCC} -O2 -fPIC -shared work.c -o app/lib/libwork.so
        {GCC} -O2 main.c -Lapp/lib -lwork -Wl,-rpath,'$ORIGIN/../lib' -o app/bin/main
        rbolt app -o fast --train '{QEMU} {{}}/bin/main' --report=report.html
        rbolt info fast/lib/libwork.so; cmp <({QEMU} app/bin/main) <({QEMU} fast/bin/main)"
    ));
}

fn llvm_bolt_s_command_lines_work() {
    built("switches.c", "-O2 -Wl,-q").shell(&format!(
        r#"for name in llvm-bolt merge-fdata; do ln -s "$(command -v rbolt)" $name; done
        ./llvm-bolt app -instrument -o counting -instrumentation-file="$PWD/counts" -instrumentation-file-append-pid
        {QEMU} counting; {QEMU} counting; test "$(ls counts.*.fdata | wc -l)" = 2; ./merge-fdata counts.*.fdata >all.fdata
        ./llvm-bolt app -instrument -o counting -instrumentation-file="$PWD/one.fdata"; {QEMU} counting; {QEMU} counting
        ./merge-fdata one.fdata | cmp - all.fdata
        ./llvm-bolt app -o out -data=all.fdata -reorder-blocks=ext-tsp -split-functions; cmp <({QEMU} app) <({QEMU} out)"#
    ));
}
