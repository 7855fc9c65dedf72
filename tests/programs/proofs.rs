//! For each rule of the analysis, a program that needs it. With the rule the output runs right; with the rule switched
//! off, the verifier refuses the output.

use crate::common::{Folder, stderr};

crate::tests!(tables, overwritten_code, calls, pointers, inspected_code);

const PIE: &str = "-pie";
const FIXED: &str = "-no-pie";
const RELOCATIONS: &str = "-pie -Wl,--emit-relocs";
/// One shuffle in four leaves blocks in the old body, so some faults take many seeds to show.
const SEEDS: u64 = 200;

const MACROS: &str = r"
.macro begin name; .text; .balign 32, 0xcc; .globl \name; .hidden \name; .type \name, @function; \name: .cfi_startproc; .endm
.macro end name; .cfi_endproc; .size \name, . - \name; .endm
.macro enter; push %rbx; .cfi_adjust_cfa_offset 8; .endm
.macro finish; .cfi_remember_state; pop %rbx; .cfi_adjust_cfa_offset -8; ret; .cfi_restore_state; .endm
.macro returns name, value; begin \name; mov $\value, %eax; ret; end \name; .endm
.section .note.GNU-stack
";

/// `source` defines `test`, which is called with 1 and must return 0.
#[track_caller]
fn assert_needed(rule: &str, link: &str, source: &str, cause: &str) {
    let folder = Folder::new();
    folder.write("test.s", format!("{MACROS}{source}\n"));
    folder.write(
        "main.c",
        "int test(long); int main(void) { return test(1); }",
    );
    folder.shell(&format!("gcc {link} -O1 main.c test.s -o app; ./app"));
    for seed in 0..SEEDS {
        let rewrite = format!("rbolt app -o out --shuffle {seed}");
        let broken = folder.try_shell(&format!("RBOLT_WITHOUT_RULE={rule} {rewrite}"));
        if !broken.status.success() {
            let said = stderr(&broken);
            assert!(
                said.contains("verification failed") && said.contains(cause),
                "{rule}: {said}"
            );
            folder.shell(&format!(
                "{rewrite}; ./out; rbolt instrument app -o out; ./out"
            ));
            return;
        }
    }
    panic!("the verifier passes all that is made without {rule}");
}

fn tables() {
    let table = |dispatch: &str, second_case: &str| {
        format!(
            "begin other; lea .Lother(%rip), %rbx; ret; end other
            begin test; enter; lea .Ltable(%rip), %rbx; {dispatch}
            movslq (%rbx, %rdi, 4), %rax; add %rbx, %rax; jmp *%rax
            .Lfirst: or $1, %eax; jnz 2f; .Lzero: xor %eax, %eax; 2: finish; .Lsecond: {second_case}; finish; end test
            .section .rodata; .balign 4; .Ltable: .long .Lfirst - .Ltable, .Lsecond - .Ltable
            .Lother: .long 0, .Lzero - .Lother"
        )
    };
    let swapped = table("call other; and $1, %edi", "mov $2, %eax");
    assert_needed("TableBase", PIE, &swapped, "neither proved nor guarded");
    let unbounded = table("", "xor %eax, %eax");
    assert_needed("TableIndex", PIE, &unbounded, "may lie past its table");
    let reader = table("and $1, %edi", "sub %rbx, %rax; sub 4(%rbx), %eax");
    assert_needed(
        "TableLeftovers",
        PIE,
        &reader,
        "leaves another value in RAX",
    );
    let hoisted = table(
        "test %rdi, %rdi; jnz 1f; add $1000, %ecx; 1: and $1, %edi; add $1000, %ecx",
        "xor %eax, %eax",
    );
    assert_needed("ProvedStretch", PIE, &hoisted, "neither proved nor guarded");

    let with_work = "begin test; xor $1, %edi; and $1, %edi; mov $1, %ecx; mov .Ltable(, %rdi, 8), %rax
        mov $0, %ecx; jmp *%rax; .Lfirst: mov %ecx, %eax; add $0, %eax; ret; .Lsecond: mov $2, %eax; add $0, %eax; ret; end test
        .section .rodata; .balign 8; .Ltable: .quad .Lfirst, .Lsecond";
    assert_needed(
        "SkippedDispatch",
        FIXED,
        with_work,
        "skips more than a jump",
    );

    let flags_for_case = "begin test; stc; jmp *.Ltable(, %rdi, 8)
        .Lfirst: mov $1, %eax; ret; .Lsecond: mov $1, %eax; sbb $0, %eax; ret; end test
        .section .rodata; .balign 8; .Ltable: .quad .Lfirst, .Lsecond";
    assert_needed("LiveFlags", FIXED, flags_for_case, "flags that may be live");
    let flags_through_case = "begin test; stc; jmp *.Ltable(, %rdi, 8)
        .Lfirst: mov $1, %eax; ret; .Lsecond: mov $.Lreader, %ecx; jmp *%rcx
        .Lreader: mov $1, %eax; sbb $0, %eax; ret; end test
        .section .rodata; .balign 8; .Ltable: .quad .Lfirst, .Lsecond";
    assert_needed(
        "LiveFlags",
        FIXED,
        flags_through_case,
        "flags that may be live",
    );
}

fn overwritten_code() {
    let entered = "begin inner; xor %eax, %eax; .Lside: add $0, %eax; ret; end inner
        begin test; xor %eax, %eax; jmp .Lside; end test";
    assert_needed("Landings", PIE, entered, "can land at");
    let through_thunk = "begin thunk; push %rax; ret; end thunk
        begin test; xor %ecx, %ecx; .Lagain: sub $1, %edi; js 1f
        lea .Ltable(%rip), %rdx; movslq (%rdx), %rax; add %rdx, %rax; jmp thunk; 1: xor %eax, %eax; ret; end test
        .section .rodata; .balign 4; .Ltable: .long .Lagain - .Ltable";
    assert_needed("Landings", PIE, through_thunk, "can land at");
    let by_distance = "begin test; xor %ecx, %ecx; .Lagain: sub $1, %edi; js .Lend
        lea .Lend(%rip), %rax; xor $0, %rax; add $.Lagain - .Lend, %rax; mov %rax, -8(%rsp); jmp *-8(%rsp)
        .Lend: xor %eax, %eax; ret; end test";
    assert_needed("OpenFunctions", PIE, by_distance, "can land at");
}

fn calls() {
    let calling = |before: &str, callee: &str, after: &str| {
        format!(
            "begin callee; {callee}; ret; end callee
            begin test; enter; lea callee(%rip), %rbx; mov $1, %eax; {before}; jmp 1f; 1: call *%rbx; {after}; finish; end test"
        )
    };
    let plain = calling("", "", "xor %eax, %eax");
    assert_needed(
        "BorrowedRegister",
        PIE,
        &plain,
        "doesn't give back the register",
    );
    let on_stack = "begin callee; mov 8(%rsp), %eax; ret; end callee
        begin test; enter; push $0; .cfi_adjust_cfa_offset 8; call callee
        pop %rcx; .cfi_adjust_cfa_offset -8; finish; end test";
    assert_needed("InlinedStack", PIE, on_stack, "uses the stack");
    let into_callee = calling("stc", "sbb $0, %eax", "add $0, %eax");
    assert_needed(
        "FlagsAtEntries",
        PIE,
        &into_callee,
        "flags that may be live",
    );
    let past_callee = calling("stc", "", "sbb $0, %eax");
    assert_needed("LiveFlags", PIE, &past_callee, "flags that may be live");
    let past_tail_call = "returns callee, 1; begin wrapper; jmp *%rsi; end wrapper
        begin test; enter; lea callee(%rip), %rsi; stc; call wrapper; sbb $0, %eax; finish; end test";
    assert_needed(
        "FlagsAtReturns",
        PIE,
        past_tail_call,
        "may be live after the call",
    );
    let marked = "begin site; mov (%rsp), %rax; ret; end site
        begin test; enter; call site; 1: lea 1b(%rip), %rcx; cmp %rcx, %rax; setne %al; finish; end test";
    assert_needed("ReturnAddresses", PIE, marked, "is used as a value");
}

fn pointers() {
    let with = |test: &str, data: &str| {
        format!(
            "returns first, 1; returns second, 0; begin test; {test}; end test
            .data; .balign 8; {data}"
        )
    };
    let based = with("lea first(%rip), %rax; add $32, %rax; jmp *%rax", "");
    assert_needed(
        "PointerUses",
        RELOCATIONS,
        &based,
        "computes with the address",
    );
    let measured = with(
        "xor %eax, %eax; lea first(%rip), %rcx; cmp %rcx, %rdi; seta %al; ret",
        "",
    );
    assert_needed("PointerUses", PIE, &measured, "reads or measures");
    let addend = with("jmp *word(%rip)", "word: .quad first + 32");
    assert_needed("Addends", RELOCATIONS, &addend, "with an addend");
    let prefixed = ".text; .balign 32; .fill 28, 1, 0xcc; .long 0; returns second, 0
        begin test; mov word(%rip), %rax; movq %rax, %xmm0; movq %xmm0, %rax; mov -4(%rax), %eax; ret; end test
        .data; .balign 8; word: .quad second";
    assert_needed("Prefixes", RELOCATIONS, prefixed, "what lies before it");
    let number = with("jmp *word(%rip)", "word: .quad second");
    assert_needed(
        "Numbers",
        FIXED,
        &number,
        "nothing shows it to be an address",
    );
    let in_gap = with(
        "jmp outside; end test; outside: lea second(%rip), %rcx; xor %eax, %eax; cmp word(%rip), %rcx; setne %al; ret; begin unused; ret",
        "word: .quad second",
    );
    let in_gap = in_gap.replace("ret; end test\n", "ret; end unused\n");
    assert_needed("OneAddress", RELOCATIONS, &in_gap, "two addresses");
}

fn inspected_code() {
    let read =
        "returns first, 0; begin test; movzbl first(%rip), %eax; sub $0xb8, %eax; ret; end test";
    assert_needed("CodeAsData", PIE, read, "is read as data");
    let site = "begin test; .byte 0x0f, 0x1f, 0x44, 0, 0; xor %eax, %eax; ret; end test";
    assert_needed("PatchSites", PIE, site, "for patching");
    let listed = r#"begin test; xor %eax, %eax; 1: cld; add $0, %eax; ret; end test
        .section fixups, "a"; .balign 4; .long 1b - ."#;
    assert_needed("PatchSites", PIE, listed, "for patching");
    // Only a table of some pages is worth cutting out.
    let unwinder = r"begin test; movzbl __GNU_EH_FRAME_HDR(%rip), %eax; dec %eax; ret; end test
        .macro filler; begin f\@; enter; mov $\@, %eax; finish; end f\@; .endm; .rept 4000; filler; .endr";
    assert_needed("UnwindUsers", PIE, unwinder, "refers to its unwind table");
}
