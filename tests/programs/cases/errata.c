// Code full of the sequences on which a Cortex-A53 goes wrong if they are moved carelessly. The verifier looks for them.
//@ architecture: aarch64
//@ link: pie no-pie
//@ code: O2
//@ evidence: symbols
//@ flags: -Wl,--fix-cortex-a53-843419
//@ moved: sparse dense accumulates
#include <stdio.h>

#define BEGIN(name) ".text; .type " #name ", @function; " #name ": .cfi_startproc; mov x0, #0\n"
#define END(name) "ret; .cfi_endproc; .size " #name ", . - " #name "\n"
#define SEQUENCES(count) ".rept " #count "\n adrp x1, value; ldr x2, [sp]; ldr x2, [x1, :lo12:value]; add x0, x0, x2; add x0, x0, #1\n .endr\n"

__asm__(".data; .balign 8; value: .quad 3\n" BEGIN(sparse) SEQUENCES(250) END(sparse) BEGIN(dense) SEQUENCES(1100) END(dense)
        BEGIN(accumulates) "mov x1, #3\n .rept 30\n ldr x2, [sp]; b 1f; brk #1; 1: madd x0, x1, x1, x0\n"
        "ldr x2, [sp]; nop; msub x0, x1, x1, x0; add x0, x0, #1\n .endr\n" END(accumulates));
long sparse(void), dense(void), accumulates(void);

int main(void) { printf("%ld %ld %ld\n", sparse(), dense(), accumulates()); }
