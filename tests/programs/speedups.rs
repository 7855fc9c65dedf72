//! The passes beyond ordering and splitting: each must be seen in the output, which must behave as before.

use crate::common::Folder;

crate::tests![
    identical_functions_share_a_body_but_no_address,
    indirect_calls_reach_their_usual_targets_directly,
    promotion_keeps_a_value_that_lives_in_r11,
    a_wrong_promotion_fails_verification,
    calls_that_ran_skip_the_plt,
    tail_calls_that_ran_skip_the_plt,
    a_library_s_own_calls_are_promoted_and_can_be_interposed,
    a_wrong_comparison_of_a_slot_fails_verification,
    rare_far_branches_are_short
];

const PROGRAM: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define KEEP __attribute__((noipa))
KEEP static int first(int x) { return x * 5 + 1; }
KEEP static int second(int x) { return x * 5 + 1; }
KEEP static int via_first(int x) { return first(x) + 2; }
KEEP static int via_second(int x) { return second(x) + 2; }
KEEP static int usual(int x) { return x + 3; }
KEEP static int twin(int x) { return x + 3; }
KEEP static int unseen(int x) { return x - 3; }
int (*volatile table[])(int) = {usual, twin, unseen};
KEEP int call(int which, int x) { return table[which](x) + 1; }
KEEP int tail_call(int which, int x) { return table[which](x); }

int main(int argc, char **argv) {
  unsigned sum = 0;
  for (int i = 0; i < 3000; i++)
    sum += via_first(i) + via_second(i) + call(i % (argc + 1), i) + tail_call(i % (argc + 1), i) + strlen(argv[0] + i % 2) / 4096;
  printf("%u %d\n", sum, table[0] == usual && table[0] != table[1]);
  return 0;
}
"#;

/// Builds `app`, and `out` from a run that calls only `usual` and `twin` through the table.
fn optimized(flags: &str, options: &str) -> Folder {
    let folder = Folder::new();
    folder.write("app.c", PROGRAM);
    folder.shell(&format!(
        "gcc -O2 app.c {flags} -o app && rbolt app -o out --train '{{}}' {options}"
    ));
    for arguments in ["", "also-unseen"] {
        assert_eq!(
            folder.shell(&format!("./out {arguments}")),
            folder.shell(&format!("./app {arguments}"))
        );
    }
    folder
}

fn address(folder: &Folder, symbol: &str) -> String {
    let address = folder.shell(&format!("nm out | awk '$3 == \"{symbol}\" {{ print $1 }}'"));
    assert_eq!(address.lines().count(), 1, "{symbol}");
    address
}

fn code(folder: &Folder, function: &str) -> String {
    folder.shell(&format!(
        "objdump -d --no-show-raw-insn --disassemble={function} out"
    ))
}

fn identical_functions_share_a_body_but_no_address() {
    for flags in ["", "-no-pie -fno-pie -Wl,--emit-relocs"] {
        let folder = optimized(flags, "");
        assert_eq!(address(&folder, "first"), address(&folder, "second"));
        assert_eq!(
            address(&folder, "via_first"),
            address(&folder, "via_second")
        );
        assert_ne!(address(&folder, "usual"), address(&folder, "twin"));
    }
}

fn indirect_calls_reach_their_usual_targets_directly() {
    for flags in ["", "-no-pie -fno-pie"] {
        let folder = optimized(flags, "");
        let copies = folder.shell("objdump -d --no-show-raw-insn -j .text.hot -j .text.warm out");
        for target in ["<usual>", "<twin>"] {
            let reaching = |kind: &str| {
                copies
                    .lines()
                    .filter(|line| line.contains(kind) && line.ends_with(target))
                    .count()
            };
            assert_eq!(
                (reaching("\tcall"), reaching("\tj")),
                (1, 1),
                "{target} in {copies}"
            );
        }
        assert!(!copies.contains("<unseen>"), "{copies}");
    }
}

fn promotion_keeps_a_value_that_lives_in_r11() {
    let folder = Folder::new();
    let routine = |name: &str, body: &str| {
        format!(
            ".globl {name}; .type {name}, @function; {name}: .cfi_startproc; {body}; ret; .cfi_endproc;"
        )
    };
    let routines = [
        routine("nothing", "mov $1, %eax"),
        routine("takes", "mov %r11d, %eax"),
        routine(
            "across",
            "mov $7, %r11d; test %rdi, %rdi; jz 1f; call *%rdi; 1: mov %r11d, %eax",
        ),
        routine("passes", "mov $9, %r11d; call *%rdi"),
    ];
    let main = "int nothing(), takes(), across(), passes(); int main(void) { return across(nothing) != 7 || passes(takes) != 9; }";
    folder.write(
        "app.c",
        format!("__asm__(\".text; {}\"); {main}", routines.concat()),
    );
    folder.shell("gcc -O2 -pie app.c -o app && rbolt app -o out --train '{}' && ./out");
    folder.shell("rbolt app -o out --shuffle 1 && ./out");
}

fn a_wrong_promotion_fails_verification() {
    let folder = optimized("-no-pie -fno-pie", "");
    let pointer = |name| {
        u32::from_str_radix(address(&folder, name).trim(), 16)
            .unwrap()
            .to_le_bytes()
    };
    let (usual, unseen) = (pointer("usual.old"), pointer("unseen"));
    let mut bytes = folder.read("out");
    let is_comparison = |window: &[u8]| window[..2] == [0x48, 0x81] && window[3..] == usual;
    let place = bytes.windows(7).position(is_comparison).unwrap() + 3;
    bytes[place..place + 4].copy_from_slice(&unseen);
    folder.write("out", bytes);
    folder.assert_refuses("rbolt verify app out", "target");
}

fn calls_that_ran_skip_the_plt() {
    for flags in ["-Wl,-z,lazy", "-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt"] {
        let main = code(&optimized(flags, ""), "main");
        assert!(
            main.contains("<strlen@GLIBC") && !main.contains("strlen@plt"),
            "{main}"
        );
    }
}

fn tail_calls_that_ran_skip_the_plt() {
    // Clang makes the tail call conditional.
    for compiler in [
        "gcc -O2 -Wl,-z,lazy",
        "gcc -O2 -fcf-protection -Wl,-z,ibtplt",
        "clang -Os",
    ] {
        let folder = Folder::new();
        folder.write(
            "app.c",
            r#"#include <stdio.h>
               __attribute__((weak)) void say(const char *text) { if (text) puts(text); }
               int main(void) { say("said"); return fflush(stdout); }"#,
        );
        folder.shell(&format!(
            "{compiler} app.c -o app; rbolt app -o out --train '{{}}'"
        ));
        assert_eq!(folder.shell("./out"), "said\n");
        let say = code(&folder, "say");
        assert!(say.contains("jmp    *") && !say.contains("@plt"), "{say}");

        let offset = folder.shell("objdump -dF --disassemble=say out | sed -n 's/.*<say> (File Offset: 0x\\(.*\\)):/\\1/p'");
        let (start, mut bytes) = (
            usize::from_str_radix(offset.trim(), 16).unwrap(),
            folder.read("out"),
        );
        let jump = bytes[start..].windows(2).position(|it| it == [0xff, 0x25]);
        bytes[start + jump.unwrap() + 2] ^= 8;
        folder.write("out", bytes);
        folder.assert_refuses("rbolt verify app out", "differs from its origin");
    }
}

/// Builds `libown.so`, which calls and jumps to a function that it exports, and `app`, which uses it.
fn with_library(compiler: &str) -> Folder {
    let folder = Folder::new();
    folder.write(
        "own.c",
        r#"int step(int x) { volatile int kept[40]; kept[x & 31] = x; return kept[x & 31] + 1; }
           int calls(int x) { return step(x) * 2; }
           int jumps(int x) { return x % 5 ? step(x) : x; }"#,
    );
    folder.write("other.c", "int step(int x) { return -x; }");
    folder.write(
        "app.c",
        r#"#include <stdio.h>
           int calls(int), jumps(int);
           int main(void) { int a = 0, b = 0; for (int i = 0; i < 100; i++) a += calls(i), b += jumps(i); printf("%d %d\n", a, b); }"#,
    );
    folder.shell(&format!(
        "{compiler} -fPIC -fsemantic-interposition -shared own.c -o original.so; gcc -shared -fPIC other.c -o other.so
         rbolt instrument original.so -o libown.so --profile-dir counts; gcc app.c ./libown.so -o app; ./app
         rbolt original.so -o out --data counts"
    ));
    folder
}

fn a_library_s_own_calls_are_promoted_and_can_be_interposed() {
    for compiler in [
        "gcc -O2 -Wl,-z,lazy",
        "gcc -O2 -Wl,-z,now -fcf-protection -Wl,-z,ibtplt",
        "gcc -O2 -fno-plt",
        "clang -Os -fuse-ld=lld",
    ] {
        let folder = with_library(compiler);
        for function in ["calls", "jumps"] {
            let code = code(&folder, function);
            let is_direct = |line: &str| line.ends_with("<step>") && !line.contains('#');
            assert!(code.lines().any(is_direct), "{compiler}: {code}");
        }
        for rewrite in [
            "cp out libown.so",
            "rbolt original.so -o libown.so --shuffle 1 >log 2>&1",
        ] {
            let runs = folder.shell(&format!("{rewrite}; ./app; LD_PRELOAD=./other.so ./app"));
            assert_eq!(runs, "10100 5030\n-9900 -3050\n", "{compiler}");
        }
    }
}

fn a_wrong_comparison_of_a_slot_fails_verification() {
    let folder = with_library("gcc -O2");
    let sound = folder.read("out");
    // `lea address(%rip), %rax; cmp %rax, slot(%rip); pop %rax`
    let is_comparison = |&(_, bytes): &(usize, &[u8])| {
        matches!(
            bytes,
            [0x48, 0x8d, 5, _, _, _, _, 0x48, 0x39, 5, _, _, _, _, 0x58]
        )
    };
    let places = Vec::from_iter(sound.windows(15).enumerate().filter(is_comparison));
    assert_eq!(places.len(), 2);
    for (place, _) in places {
        for field in [3, 10] {
            let mut bytes = sound.clone();
            bytes[place + field] ^= 8;
            folder.write("out", bytes);
            folder.assert_refuses("rbolt verify original.so out", "verification failed");
        }
    }
}

fn rare_far_branches_are_short() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        r#"#include <stdio.h>
           __attribute__((noipa)) int checked(int *x) {
             if (x[0] == 7 || x[1] == 7 || x[2] == 7) return puts("seven");
             return x[3];
           }
           int main(int argc, char **argv) {
             int x[] = {1, argc > 1 ? 7 : 2, 3, 0}, sum = 0;
             for (int i = 0; i < (argc > 1 ? 1 : 1000); i++) sum += checked(x);
             return sum < 0;
           }"#,
    );
    folder.shell("gcc -O1 app.c -o app; rbolt app -o out --train '{}'");
    let code = code(&folder, "checked");
    let count = |kind: &str, target: &str| {
        code.lines()
            .filter(|line| line.contains(kind) && line.contains(target))
            .count()
    };
    assert_eq!(
        (count("\tje", "<checked+"), count("\tjmp", "<checked.cold>")),
        (3, 1),
        "{code}"
    );
    assert_eq!(folder.shell("./out; ./out rare"), "seven\n");
}
