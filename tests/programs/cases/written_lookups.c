// Jump tables of each width and each choice of registers. A base may be another table's at run time, an index may pass
// the part of its table that seems to be all, and the cases read what the lookup left in its registers.
//@ architecture: aarch64
//@ link: pie no-pie shared
//@ code: O2 cet
//@ evidence: symbols stripped
//@ moved: bytes halves words scaled reloaded labels same_as_base same_as_index chosen_base crowded
#include <stdio.h>

#define BEGIN(name) ".text; .globl " #name "; .hidden " #name "; .type " #name ", @function; " #name ": .cfi_startproc; bti c\n"
#define TABLE(to) "adrp " #to ", 5f; add " #to ", " #to ", :lo12:5f\n"
// Each case adds up the registers that a lookup may use, less the bits that the loader chooses.
#define CASES(name, entries)                                                                       \
  "1: bti j; mov x9, #100; b 9f\n2: bti j; mov x9, #200; b 9f\n3: bti j; mov x9, #300\n"           \
  "9: and x1, x1, #0xfff; and x2, x2, #0xfff; and x16, x16, #0xfff\n"                             \
  "add x0, x9, x1, lsl #12; add x0, x0, x2, lsl #24; add x0, x0, x16, lsl #40; ret\n"              \
  ".cfi_endproc; .size " #name ", . - " #name "\n" entries "\n.text\n"
#define NARROW(kind) ".section .rodata; .balign 4; 5: " kind " (3b - 1b) / 4, 0, (2b - 1b) / 4; 6: " kind " 0, (2b - 1b) / 4, 0"
#define WHOLE ".section .data.rel.ro, \"aw\"; .balign 8; 5: .quad 3b, 1b, 2b; 6: .quad 1b, 2b, 1b"
#define CHECK "mov x2, #0; mov x16, #7; cmp w0, #2; b.hi 3f\n"

__asm__(BEGIN(bytes) "mov x1, #0;" CHECK TABLE(x1) "ldrb w2, [x1, w0, uxtw]; adr x1, 1f; add x2, x1, w2, sxtb #2; br x2\n" CASES(bytes, NARROW(".byte"))
        BEGIN(halves) "mov x1, x0;" CHECK TABLE(x2) "ldrh w1, [x2, w1, uxtw #1]; adr x2, 1f; add x1, x2, w1, sxth #2; br x1\n" CASES(halves, NARROW(".hword"))
        BEGIN(words) "mov x16, #7; mov x2, x0;" TABLE(x1) "ldr w1, [x1, w2, uxtw #2]; adr x2, 1f; add x1, x2, w1, sxtw #2; br x1\n" CASES(words, NARROW(".word"))
        BEGIN(scaled) "mov x1, #0;" CHECK TABLE(x9) "adr x1, 1f; ldrb w2, [x9, x0]; add x1, x1, x2, lsl #2; mov x16, #9; br x1\n" CASES(scaled, NARROW(".byte"))
        BEGIN(reloaded) "mov x16, #7;" TABLE(x1) "stp x1, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x30, -8\n"
          "ldp x1, x30, [sp], #16; .cfi_restore x30; .cfi_def_cfa_offset 0; mov x2, x0\n"
          "ldrh w2, [x1, w2, uxtw #1]; adr x1, 1f; add x2, x1, w2, sxth #2; br x2\n" CASES(reloaded, NARROW(".hword"))
        BEGIN(labels) "mov x16, #7;" TABLE(x1) "ldr x2, [x1, x0, lsl #3]; mov x1, #5; br x2\n" CASES(labels, WHOLE)
        BEGIN(same_as_base) "mov x1, #0;" CHECK TABLE(x1) "ldr x1, [x1, w0, sxtw #3]; br x1\n" CASES(same_as_base, WHOLE)
        BEGIN(same_as_index) "mov x16, #7; mov x2, x0;" TABLE(x1) "ldr x2, [x1, x2, lsl #3]; mov x1, #5; br x2\n" CASES(same_as_index, WHOLE)
        // The second path's table is unknown.
        BEGIN(chosen_base) "mov x16, #7;" TABLE(x1) "cmp w0, #2; b.ls 4f; sub x0, x0, #3; adrp x1, 6f; add x1, x1, :lo12:6f; eor x1, x1, xzr\n"
          "4: mov x2, x0; ldrb w2, [x1, w2, uxtw]; adr x1, 1f; add x2, x1, w2, sxtb #2; br x2\n" CASES(chosen_base, NARROW(".byte"))
        // Every register that a guard could borrow is in use.
        BEGIN(crowded) "mov x1, #0; mov x2, #0; mov x17, x0;" TABLE(x15) "ldrb w17, [x15, w17, uxtw]; adr x16, 1f; add x17, x16, w17, sxtb #2\n"
          "mov x16, #3; br x17\n" CASES(crowded, NARROW(".byte")));

typedef unsigned long lookup(unsigned long);
lookup bytes, halves, words, scaled, reloaded, labels, same_as_base, same_as_index, chosen_base, crowded;

int main(void) {
  lookup *all[] = {bytes, halves, words, scaled, reloaded, labels, same_as_base, same_as_index, chosen_base, crowded};
  for (int function = 0; function < 10; function++)
    for (int index = 0; index < 6; index++) printf("%lx%c", all[function](index), index < 5 ? ' ' : '\n');
}
