//! Inlining, and the tests and guards before a table's load: each must be seen in the output, which must behave as
//! before on an input that it wasn't trained on, and must fail verification once damaged.

use crate::common::Folder;

crate::tests![
    small_callees_are_inlined,
    a_described_or_skipped_callee_is_still_called,
    a_tail_call_still_reaches_an_empty_function_that_is_watched,
    exceptions_pass_through_inlined_code,
    damaged_inlined_code_fails_verification,
    usual_cases_are_tested_first,
    a_wrong_test_or_guard_fails_verification,
];

const CALLS: &str = r#"
#include <stdio.h>
#ifdef __clang__
#define KEEP __attribute__((noinline, weak))
#else
#define KEEP __attribute__((noipa))
#endif
static int greatest;
KEEP void note(int x) { if (x > greatest) greatest = x; }
KEEP int sum_to(int n) { int sum = 0; do sum += n * n; while (--n > 0); return sum; }
KEEP int plus(int x) { return x + 3; }
KEEP int minus(int x) { return x - 3; }
int (*volatile hook)(int) = plus;
KEEP int hooked(int x) { return x & 1 ? hook(x) : 0; }
KEEP int wrapper(int x) { return plus(x * 2); }
KEEP int quick(int x) { return __builtin_expect(x >= 0, 1) ? x * 7 : printf("%d\n", x) + printf("slow\n"); }
KEEP void *address(void) { return minus; }
KEEP void nothing(void) {}
KEEP void to_nothing(int x) { if (x & 2) nothing(); }

KEEP unsigned work(int from) {
  unsigned sum = 0;
  for (int i = from; i < 100000; i++) {
    note(i), nothing(), to_nothing(i);
    sum += sum_to(i & 3) + hooked(i) + wrapper(i) + quick(i) + (address() == minus);
  }
  return sum;
}

int main(int argc, char **argv) {
  if (argc > 1) hook = minus;
  unsigned sum = work(1 - argc) + minus(argc);
  printf("%u %d\n", sum, greatest);
}
"#;

const INTERPRETER: &str = r#"
#include <stdio.h>
__attribute__((noinline, weak)) int step(int x) { return x * 3; }
__attribute__((noinline, weak)) int pick(int x, int y) {
  switch (x) {
    case 0: return y + 7; case 1: return y * 9; case 2: return y ^ 5; case 3: return y / 3;
    case 4: return y - 1; case 5: return y << 2; default: return 0;
  }
}
__attribute__((noinline, weak)) unsigned run(const unsigned char *code, int rounds) {
  static void *const labels[] = {&&add, &&call, &&again, &&rare};
  const unsigned char *next = code;
  unsigned sum = 0;
#define NEXT goto *labels[*next++ & 3]
  NEXT;
add: sum += rounds; NEXT;
call: sum = step(sum) + pick(rounds % 64 ? 4 : rounds % 7, rounds); NEXT;
rare: sum ^= 0x55; NEXT;
again: if (!--rounds) return sum; next = code; NEXT;
}
int main(int argc, char **argv) {
  static const unsigned char code[][6] = {{0, 1, 2}, {3, 1, 1, 0, 3, 2}};
  printf("%u\n", run(code[argc > 1], 100000));
}
"#;

/// The table's address waits on the stack, where `swap` puts another's if there is an argument.
const SPILLED_BASE: &str = r#"
#include <stdio.h>
int run(void (*)(void **));
extern void *other[];
static int has_argument;
static void swap(void **base) { if (has_argument) *base = other; }
__asm__(".text; .globl run; .type run, @function; run: .cfi_startproc;"
        "lea table(%rip), %rax; push %rax; .cfi_adjust_cfa_offset 8; mov %rax, (%rsp);"
        "mov %rdi, %rax; mov %rsp, %rdi; call *%rax;"
        "mov (%rsp), %rsi; mov $1, %ecx; and $1, %ecx; mov (%rsi, %rcx, 8), %rdx; jmp *%rdx;"
        ".Lfirst: mov $1, %eax; add $0, %eax; jmp 1f; .Lsecond: mov $2, %eax; add $0, %eax;"
        "1: pop %rcx; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc; .size run, . - run;"
        ".section .data.rel.ro; .balign 8; table: .quad .Lfirst, .Lsecond;"
        ".globl other; other: .quad .Lsecond, .Lfirst; .text");
int main(int argc, char **argv) { has_argument = argc > 1; printf("%d\n", run(swap)); }
"#;

/// Builds `app` with `compiler`, and `out` from a run without arguments.
fn optimized(source: &str, compiler: &str, options: &str) -> Folder {
    let folder = Folder::new();
    folder.write("app.c", source);
    folder.shell(&format!(
        "{compiler} -O2 app.c -o app && rbolt app -o out --train '{{}}' {options}"
    ));
    for arguments in ["", "unseen"] {
        assert_eq!(
            folder.shell(&format!("./out {arguments}")),
            folder.shell(&format!("./app {arguments}"))
        );
    }
    folder
}

/// The parts of its copy that ran.
fn code(folder: &Folder, function: &str) -> String {
    let part = |name| format!("objdump -d --no-show-raw-insn --disassemble={function}{name} out");
    folder.shell(&["", ".warm"].map(part).join(";"))
}

fn calls(code: &str, callee: &str) -> bool {
    (code.lines()).any(|line| line.contains("\tcall") && line.ends_with(&format!("<{callee}>")))
}

/// Flips `bits` in the byte at `offset` of the first instruction in `function` that holds `text`.
fn assert_damage_fails(
    folder: &Folder,
    function: &str,
    text: &str,
    offset: usize,
    bits: u8,
    cause: &str,
) {
    let code = folder.shell(&format!(
        "objdump -dF --no-show-raw-insn --disassemble={function} out"
    ));
    let number =
        |text: &str| usize::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap();
    let head = code.lines().find(|line| line.ends_with("):")).unwrap();
    let (start, in_file) = (
        head.split(' ').next().unwrap(),
        head.rsplit(' ').next().unwrap(),
    );
    let line = code.lines().find(|line| line.contains(text));
    let address = line
        .unwrap_or_else(|| panic!("no {text} in {code}"))
        .split(':')
        .next()
        .unwrap();
    let mut bytes = folder.read("out");
    bytes[number(address) - number(start) + number(in_file.trim_end_matches("):")) + offset] ^=
        bits;
    folder.write("damaged", bytes);
    folder.assert_refuses("rbolt verify app damaged", cause);
}

fn small_callees_are_inlined() {
    for compiler in [
        "gcc",
        "gcc -fcf-protection -no-pie -fno-pie -Wl,--emit-relocs",
        "clang -Wl,--emit-relocs",
    ] {
        let work = code(&optimized(CALLS, compiler, ""), "work");
        for callee in [
            "note",
            "sum_to",
            "wrapper",
            "plus",
            "quick",
            "address",
            "nothing",
            "to_nothing",
        ] {
            assert!(!calls(&work, callee), "{callee} in {work}");
        }
        assert!(work.matches("endbr64").count() <= 1, "{work}");
    }
}

fn a_described_or_skipped_callee_is_still_called() {
    let is_called =
        |compiler, options| calls(&code(&optimized(CALLS, compiler, options), "work"), "note");
    assert!(is_called("gcc -g", ""));
    assert!(is_called("gcc", "--skip-funcs note"));
    assert!(!is_called("gcc -g", "--no-debug-update"));
}

fn a_tail_call_still_reaches_an_empty_function_that_is_watched() {
    let source = r#"
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sdt.h>
#define KEEP __attribute__((noipa))
static int hits;
KEEP void tracer(void) { hits++; }
KEEP __attribute__((patchable_function_entry(5))) void patched(void) {}
KEEP void probed(void) { DTRACE_PROBE(app, tick); }
KEEP void exported(void) {}
KEEP void unwatched(void) {}
KEEP void always(void) { patched(); }
KEEP void sometimes(int x) { if (x & 1) patched(); }
KEEP void to_probed(void) { probed(); }
KEEP void to_exported(void) { exported(); }
KEEP void to_unwatched(void) { unwatched(); }
KEEP void work(void) {
  for (int i = 0; i < 100000; i++) always(), sometimes(i), to_probed(), to_exported(), to_unwatched();
}
extern char *__start___patchable_function_entries[];
int main(int argc, char **argv) {
  char *site = __start___patchable_function_entries[0];
  int distance = (char *)tracer - (site + 5);
  mprotect((void *)((long)site & -4096), (long)site % 4096 + 5, PROT_READ | PROT_WRITE | PROT_EXEC);
  if (argc > 1) *site = 0xe9, memcpy(site + 1, &distance, 4);
  work();
  printf("%d\n", hits);
}"#;
    let folder = optimized(source, "gcc -Wl,--export-dynamic-symbol=exported", "");
    assert_eq!(folder.shell("./out unseen"), "150000\n");
    let work = code(&folder, "work");
    assert!(
        calls(&work, "to_probed") && calls(&work, "to_exported"),
        "{work}"
    );
    assert!(!work.contains("unwatched"), "{work}");
    if cfg!(debug_assertions) {
        for options in ["--shuffle 1", "--train {} --skip-funcs sometimes"] {
            let command = format!("RBOLT_WITHOUT_RULE=SkippedReturns rbolt app -o out {options}");
            folder.assert_refuses(&command, "has no copy, and was inlined");
        }
    }
}

fn exceptions_pass_through_inlined_code() {
    let source = r#"
#include <csignal>
#include <cstdio>
#define KEEP extern "C" __attribute__((noipa))
KEEP int load(int *x) { return *x + 1; }
KEEP int checked(int x) { if (__builtin_expect(x < 0, 0)) throw 1; return x * 3; }
KEEP int work(int *x, int y) {
  try { return load(x) + checked(y); } catch (int thrown) { return -thrown; }
}
int main(int argc, char **) {
  signal(SIGSEGV, [](int) { throw 2; });
  int sum = 0;
  for (int i = 0; i < 100000; i++) sum += work(&i, i) & 7;
  if (argc > 1) sum = work(&sum, -1) * 10 + work(nullptr, 1);
  printf("%d\n", sum);
}"#;
    let folder = optimized(source, "g++ -fnon-call-exceptions", "");
    assert!(!calls(&code(&folder, "work"), "load"));
    assert_eq!(folder.shell("./out unseen"), "-12\n");
}

fn damaged_inlined_code_fails_verification() {
    let folder = optimized(CALLS, "gcc -Wl,--emit-relocs", "");
    assert_damage_fails(&folder, "work", "sub    $0x1,%edi", 2, 2, "operands");
    assert_damage_fails(&folder, "work", "\tjs ", 0, 2, "condition");
    assert_damage_fails(&folder, "work", "mov    %rax,%rax", 2, 1, "operation");
    assert_damage_fails(&folder, "work", "call   *-", 2, 8, "target");
}

fn usual_cases_are_tested_first() {
    for compiler in ["gcc", "gcc -no-pie -fno-pie", "clang"] {
        let folder = optimized(INTERPRETER, compiler, "");
        let pick = code(&folder, "pick");
        assert!(pick.contains("cmp    $0x4,%r"), "{pick}");
        let run = code(&folder, "run");
        assert!(run.contains("cmp    $0x1,%r"), "{run}");
    }
}

fn a_wrong_test_or_guard_fails_verification() {
    let folder = optimized(INTERPRETER, "gcc -no-pie -fno-pie", "");
    assert_damage_fails(
        &folder,
        "pick",
        "cmp    $0x4,%r",
        3,
        1,
        "verification failed",
    );
    let folder = optimized(SPILLED_BASE, "gcc -pie", "");
    assert_eq!(folder.shell("./out; ./out unseen"), "2\n1\n");
    assert_damage_fails(&folder, "run", "(%rsi),%rsi", 3, 1, "operation");
    assert_damage_fails(&folder, "run", "(%rip),%rsi", 3, 8, "verification failed");
}
