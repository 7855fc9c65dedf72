// Instructions that reach only a short way: `adr`, literal loads, and `tbz` across a large function.
//@ architecture: aarch64
//@ link: pie static
//@ code: O2 cet
//@ evidence: symbols stripped
//@ moved: from_pool far_bit
//@ alone: vector_literal unknown_instruction
//@ alone: own_pool data_in_code
#include <stdio.h>

#define BEGIN(name) ".text; .type " #name ", @function; " #name ": .cfi_startproc; bti c\n"
#define END(name) ".cfi_endproc; .size " #name ", . - " #name "\n"

__asm__(BEGIN(from_pool) "ldr w0, 1f; ldrsw x1, 2f; ldr x2, 3f; adr x3, 3f; ldr x3, [x3]\n"
        "add x0, x0, x1; add x0, x0, x2; add x0, x0, x3; ret\n" END(from_pool)
        ".balign 8; 1: .word 0x80000001; 2: .word -5; 3: .quad 0x123456789\n"
        BEGIN(vector_literal) "ldr d0, 3b; fmov x0, d0; ret\n" END(vector_literal)
        BEGIN(own_pool) "ldr w0, 1f; ret; 1: mov x0, #1\n" END(own_pool)
        BEGIN(far_bit) "mov x1, #0\n.rept 40\n tbz x0, #0, 1f\n .rept 400\n add x1, x1, #3\n .endr\n 1: ror x0, x0, #1\n .endr\n"
        "mov x0, x1; ret\n" END(far_bit));
long from_pool(void), vector_literal(void), own_pool(void), far_bit(long);

int main(void) { printf("%lx %lx %lx %ld\n", from_pool(), vector_literal(), own_pool(), far_bit(0x5a3c96f0d1)); }
