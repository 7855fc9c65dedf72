//! `--compact` joins the input's unwind entries and exception tables.

use object::{Object, ObjectSection};

use crate::common::{Folder, stderr};
use crate::inspect;
use crate::verification::{Subject, assert_catches_call_site};

crate::tests![
    exceptions_pass_through_joined_tables,
    a_program_that_names_its_exception_tables_keeps_them,
    code_without_an_entry_gets_none,
    changed_joined_entries,
    code_without_a_personality_gets_none,
    a_restored_return_address_spoils_no_neighbour,
    padding_still_ends_a_coroutine_s_stack,
];

const COUNT: usize = 140;
const REWRITE: &str = "rbolt app -o out --shuffle 1 --compact --skip-funcs '[^m].*' >log";

/// Each `step` calls the one before it, and cleans up, catches something, or does neither.
fn with_handlers() -> Folder {
    let folder = Folder::new();
    let step = |number: usize| {
        let call = format!("step{}(x) + 1", number - 1);
        let body = match number % 14 {
            0 | 1 => format!("return {call};"),
            2 => format!(
                "try {{ return {call}; }} catch (int y) {{ if (y != {number}) throw; return y; }}"
            ),
            3 => format!("try {{ return {call}; }} catch (long y) {{ return -y; }}"),
            _ => format!(
                "{} return {call};",
                "{ Noted noted; note(x); } ".repeat(3) + "Noted last;"
            ),
        };
        format!("__attribute__((noinline)) int step{number}(int x) {{ {body} }}\n")
    };
    folder.write(
        "app.cpp",
        format!(
            r#"#include <stdio.h>
               // Small tables are not worth moving.
               __asm__(".pushsection .gcc_except_table, \"a\"; .zero 32768; .popsection");
               static volatile unsigned sum;
               __attribute__((noinline)) void note(int x) {{ sum = sum * 3 + x; if (x == -9) throw 'c'; }}
               struct Noted {{ ~Noted() {{ sum = sum * 5 + 1; }} }};
               __attribute__((noinline)) int step0(int x) {{ if (x > 0) throw x; if (x) throw (long) x; return 0; }}
               {}
               int main() {{
                 for (int x : (int[]) {{ 0, -1, 1, 2, 9, 100, 135 }})
                   try {{ printf("%d ", step{COUNT}(x)); }} catch (int) {{ printf("passed "); }}
                 printf("%u\n", sum);
               }}"#,
            (1..=COUNT).map(step).collect::<String>()
        ),
    );
    folder
}

/// The sizes of the search table and of the exception tables that have these names.
fn sizes(folder: &Folder, file: &str) -> [u64; 3] {
    let bytes = folder.read(file);
    let elf = inspect::parse(&bytes);
    [
        ".eh_frame_hdr",
        ".gcc_except_table",
        ".gcc_except_table.rbolt",
    ]
    .map(|name| elf.section_by_name(name).map_or(0, |it| it.size()))
}

fn exceptions_pass_through_joined_tables() {
    let folder = with_handlers();
    for (compile, links) in [
        (
            "g++ -O1",
            &["", "-fuse-ld=gold", "-fuse-ld=lld", "-fuse-ld=mold"][..],
        ),
        ("g++ -O2", &["", "-static-pie"]),
        ("clang++ -O2", &["-fuse-ld=lld"]),
    ] {
        folder.shell(&format!("{compile} -fPIE -c app.cpp"));
        for link in links {
            folder.shell(&format!(
                "g++ app.o {link} -o app; {REWRITE}; cmp <(./app) <(./out)
                 for tool in strip llvm-strip eu-strip; do cp out copy; $tool copy; cmp <(./app) <(./copy); done
                 strip app out"
            ));
            let ([index, _, _], [new_index, _, added]) =
                (sizes(&folder, "app"), sizes(&folder, "out"));
            assert!(
                new_index < index / 2 && added == 0,
                "{compile} {link}: {index} {new_index} {added}"
            );
            assert!(
                folder.read("out").len() < folder.read("app").len(),
                "{compile} {link}"
            );
        }
    }
}

fn a_program_that_names_its_exception_tables_keeps_them() {
    let folder = with_handlers();
    folder.write(
        "reader.s",
        r#".section .gcc_except_table, "a"; table: .byte 42
           .text; check: cmpb $42, table(%rip); jne 1f; ret; 1: ud2
           .section .init_array, "aw"; .quad check
           .section .note.GNU-stack, "", @progbits
        "#,
    );
    folder.shell("g++ -O1 -fPIE -c app.cpp");
    for link in ["reader.s", "-static", "-no-pie"] {
        folder.shell(&format!(
            "g++ app.o {link} -o app; {REWRITE}; cmp <(./app) <(./out)"
        ));
        let (before, after) = (sizes(&folder, "app"), sizes(&folder, "out"));
        assert!(after[1] == before[1] && after[2] != 0, "{link}");
    }
}

/// An unwinder stops at such code, and would go astray with its neighbour's row.
fn code_without_an_entry_gets_none() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        r#"__asm__("step1: .cfi_startproc; ret; .cfi_endproc; gap: nop; step2: .cfi_startproc; ret; .cfi_endproc;"
                   "step3: push %rax; pop %rax; ret; step4: .cfi_startproc; ret; .cfi_endproc");
           int main(void) { return 0; }"#,
    );
    let entries = folder.shell(&format!("gcc app.c -o app; {REWRITE}; readelf -wf out"));
    let bytes = folder.read("app");
    let address = |name| {
        inspect::symbol(&inspect::parse(&bytes), name)
            .unwrap()
            .start
    };
    let joined = format!("..{:016x}", address("step3"));
    let apart = format!("pc={:016x}", address("step2"));
    assert!(
        entries.contains(&joined) && !entries.contains(&apart),
        "{entries}"
    );

    // The padding becomes a push.
    for file in ["app", "out"] {
        let (mut bytes, gap) = (folder.read(file), address("gap"));
        let offset = inspect::file_range(&inspect::parse(&bytes), gap..gap).start;
        bytes[offset] = 0x50;
        folder.write(file, bytes);
    }
    folder.assert_refuses("rbolt verify app out", "of the old code");
}

/// With an `app.cpp` that has `source`, a class that needs a cleanup, and exception tables large enough to be moved.
fn with_cleanups(source: &str) -> Folder {
    let prelude = r#"#include <pthread.h>
        #include <stdio.h>
        __asm__(".pushsection .gcc_except_table, \"a\"; .zero 32768; .popsection");
        struct Noisy { ~Noisy() { puts("cleaned"); } };"#;
    let folder = Folder::new();
    folder.write("app.cpp", format!("{prelude}\n{source}"));
    folder
}

/// `pthread_exit` unwinds with libgcc, and this program's personality routine works only with LLVM's unwinder.
fn code_without_a_personality_gets_none() {
    let folder = with_cleanups(
        r#"void cleans() { Noisy noisy; throw 1; }
           void *leaves(void *) { pthread_exit(0); }
           int main() { pthread_t thread; pthread_create(&thread, 0, leaves, 0); return pthread_join(thread, 0); }"#,
    );
    folder.shell(&format!(
        "clang++ -O1 -fPIE -pie -stdlib=libc++ -static-libstdc++ app.cpp -l:libunwind.so.1 -o app; ./app; {REWRITE}; ./out"
    ));
    assert_eq!(sizes(&folder, "out")[2], 0);
}

/// Replaces the one place in `file`'s `.eh_frame` that has the bytes `old`.
fn change_entry(folder: &Folder, file: &str, old: &[u8], new: &[u8]) {
    let mut bytes = folder.read(file);
    let frames = inspect::parse(&bytes)
        .section_by_name(".eh_frame")
        .unwrap()
        .file_range();
    let (start, size) = frames.unwrap();
    let places =
        (start as usize..(start + size) as usize).filter(|&it| bytes[it..].starts_with(old));
    let [place] = Vec::from_iter(places)[..] else {
        panic!("{file} doesn't have {old:x?} once");
    };
    bytes[place..place + new.len()].copy_from_slice(new);
    folder.write(file, bytes);
}

/// libgcc takes `DW_CFA_restore` to mean that the register is not saved, whatever the CIE says.
fn a_restored_return_address_spoils_no_neighbour() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        r#"#include <execinfo.h>
           #include <stdio.h>
           __asm__(".text; .type pops, @function; pops: .cfi_startproc; pop %rdi; .cfi_def_cfa_offset 0; .cfi_register %rip, %rdi;"
                   "push %rdi; .cfi_def_cfa_offset 8;" RULE "; ret; .cfi_endproc; .size pops, . - pops");
           int depth(void) { void *frames[64]; return backtrace(frames, 64); }
           int main(void) { printf("%d\n", depth()); }"#,
    );
    for rule in [".cfi_restore %rip", ".cfi_offset %rip, -8"] {
        folder.shell(&format!(
            r#"gcc -DRULE='"{rule}"' app.c -o app; {REWRITE}; cmp <(./app) <(./out)"#
        ));
    }
    // The second rule becomes the first.
    for file in ["app", "out"] {
        change_entry(&folder, file, &[0x0e, 8, 0x90, 1], &[0x0e, 8, 0xd0, 0]);
    }
    folder.assert_refuses("rbolt verify app out", "of the old code");
}

/// The thread's first frame returns to the start of `finish`, and an unwinder looks up the byte before that.
fn padding_still_ends_a_coroutine_s_stack() {
    let folder = with_cleanups(
        r#"void before() { GUARD; puts("before"); }
           void finish() { GUARD; puts("finish"); }
           void leaves() { pthread_exit(0); }
           alignas(16) static void *stack[8192];
           extern "C" void enter(void **stack, void (*function)());
           __asm__(".text; .type enter, @function; enter: mov %rdi, %rsp; jmp *%rsi; .size enter, . - enter");
           int main() {
             for (void *&word : stack) word = (void *) 42;
             stack[8001] = (void *) finish;
             enter(stack + 8001, leaves);
           }"#,
    );
    for guard in ["Noisy noisy", ""] {
        folder.shell(&format!(
            "g++ -O1 -fno-toplevel-reorder -falign-functions=64 '-DGUARD={guard}' app.cpp -o app; ./app; {REWRITE}; ./out"
        ));
    }
    // With relocations, `finish` has its copy's address.
    let moving = "rbolt moving -o moved --compact --shuffle";
    folder.shell("g++ -O1 -falign-functions=64 -DGUARD -Wl,--emit-relocs app.cpp -o moving");
    folder.shell(&format!(
        "for seed in 1 2 3 4; do {moving} $seed; ./moved; done"
    ));
    if cfg!(debug_assertions) {
        let broken =
            format!("for seed in 1 2 3 4; do RBOLT_WITHOUT_RULE=StackEnds {moving} $seed; done");
        let said = stderr(&folder.try_shell(&broken));
        assert!(said.contains("no longer ends there"), "{said}");
    }
    // Another register becomes undefined in place of the return address.
    let bytes = folder.read("out");
    let subject = Subject::of(folder);
    let frames = subject.section(".eh_frame");
    let program =
        (frames.start..).zip(inspect::bytes_at(&inspect::parse(&bytes), frames).windows(3));
    let rules = Vec::from_iter(
        program
            .filter(|it| it.1 == [0x0a, 0x07, 16])
            .map(|it| it.0 + 2),
    );
    subject.assert_catches(rules, 1, "of the old code");
}

fn changed_joined_entries() {
    let folder = with_handlers();
    folder.shell(&format!("g++ -O1 app.cpp -o app; {REWRITE}"));
    let subject = Subject::of(folder);
    let (elf, frames) = (subject.elf(), subject.section(".eh_frame"));
    let bytes = inspect::bytes_at(&elf, frames.clone());
    // Restoring a state and remembering it again become remembering it twice.
    let joints = (frames.start..).zip(bytes.windows(3));
    let joints = joints.filter(|(_, bytes)| matches!(bytes, [0x41..=0x7f, 0x0b, 0x0a]));
    let joints = joints.map(|(address, _)| address + 1).skip(20).take(5);
    subject.assert_catches(joints, 1, "of the old code");
    assert_catches_call_site(&subject, ".gcc_except_table");
}
