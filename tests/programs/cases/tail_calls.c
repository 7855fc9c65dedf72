// Tail calls through the PLT and through pointers. On AArch64 their callees look at the registers that a comparison may use.
//@ moved: through_pointer after_a_call to_the_library maybe_to_the_library
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))
typedef long operation(long);

APART long twice(long x) { return 2 * x; }
APART long negated(long x) { return -x; }
APART long squared(long x) { return x * x; }
APART long rare(long x) { return x + 7; }

APART long through_pointer(long x, operation *next) { return next(x + 1); }
APART long after_a_call(long x, operation *next) { return next(twice(x)); }
APART long to_the_library(const char *text) { return atol(text); }
APART size_t maybe_to_the_library(const char *text) { return text ? strlen(text) : 0; }

#ifdef __aarch64__
#define BEGIN(name) ".text; .globl " #name "; .hidden " #name "; .type " #name ", @function; " #name ": .cfi_startproc; bti c\n"
#define END(name) "\n.cfi_endproc; .size " #name ", . - " #name "\n"
// In all but the first, `x1` no longer holds the target at the jump, or not on every path.
__asm__(BEGIN(same) "mov x16, x1; add x0, x0, #1; br x16" END(same)
        BEGIN(changed) "mov x16, x1; mov x1, x2; br x16" END(changed)
        BEGIN(joined) "mov x16, x2; tbz x0, #0, 1f; mov x16, x1; 1: br x16" END(joined)
        BEGIN(difference) "sub x1, x16, x1; add x0, x0, x1; ret" END(difference));
long same(long, operation *, operation *), changed(long, operation *, operation *), joined(long, operation *, operation *);
operation difference;
#endif

int main(void) {
  operation *volatile all[] = {twice, twice, twice, negated, negated, squared, labs};
  const char *volatile texts[] = {"12", "-345", 0};
  long sum = 0;
  for (long round = 0; round < 1000; round++) {
    operation *next = round == 500 ? rare : all[round % 7];
    sum += through_pointer(round, next) + after_a_call(round, next);
    sum += to_the_library(texts[round % 2]) + maybe_to_the_library(texts[round % 3]);
#ifdef __aarch64__
    sum += same(round, round % 3 ? difference : next, rare) + changed(round, next, twice) + joined(round, next, negated);
#endif
  }
  printf("%ld\n", sum);
}
