// The copies lie above a .bss that no branch reaches across. Control passes both ways by every means, and with values
// in the registers that a linker's veneer would use.
//@ architecture: aarch64
//@ each: -DSIZE=200 | -DSIZE=1024
//@ linker: bfd lld
//@ code: O2 cet
//@ stays: main thrower choose compare calls_bare
//@ moved: catcher ends_early
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#define KEPT extern "C" __attribute__((noinline, used))
#define BEGIN(name) ".text; .globl " #name "; .hidden " #name "; .type " #name ", @function; " #name ": .cfi_startproc\n"
#define END(name) ".cfi_endproc; .size " #name ", . - " #name "\n"

static char big[(long)SIZE << 20];
static jmp_buf back;

// `bare` has no mark, and is left alone for the data in it. So is `bare_end`, which has no dead register either.
__asm__(BEGIN(bare) "ldr x1, 1f; add x0, x0, x1; add x0, x0, x16; add x0, x0, x17; ret; 1: .quad 1000\n" END(bare)
        BEGIN(calls_bare) "bti c; stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x30, -8\n"
          "mov x16, #1; mov x17, #20; bl bare; ldp x29, x30, [sp], #16; .cfi_restore x30; .cfi_def_cfa_offset 0\n"
          "mov x16, #300; b bare\n" END(calls_bare)
        // Its second instruction starts a loop, and its old body is all that a pointer reaches.
        BEGIN(loops_at_once) "bti c; mov x1, #0; 1: add x1, x1, x0; subs x0, x0, #1; b.ne 1b; mov x0, x1; ret\n" END(loops_at_once)
        // Nothing is dead after the call.
        BEGIN(ends_early) "bti c; stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x30, -8\n"
          "mov x1, #0; mov x2, #0; bl leave\n" END(ends_early)
        BEGIN(bare_end) "add x0, x0, #1; ret; .inst 0xffffffff\n" END(bare_end)
        BEGIN(jumps_to_end) "bti c; add x0, x0, x0; b bare_end\n" END(jumps_to_end));

typedef long function(long);
extern "C" function calls_bare, loops_at_once, ends_early, jumps_to_end;

KEPT __attribute__((noreturn, visibility("hidden"))) void leave(long value) { longjmp(back, value); }

struct Noisy {
  long id;
  ~Noisy() { printf("unwound %ld\n", id); }
};

KEPT long thrower(long value) {
  Noisy noisy{value};
  if (value % 3 == 0) throw std::runtime_error("thrown");
  return big[value << 20] += value;
}

KEPT long catcher(long value) {
  static function *volatile pointer = thrower;
  try {
    return pointer(value) + thrower(value + 1);
  } catch (const std::exception &error) {
    return puts(error.what()) >= 0;
  }
}

KEPT long choose(long value) {
  switch (value) {
    case 1: return printf("one\n");
    case 2: return catcher(7) * 3;
    case 3: return big[sizeof big - 1] += 5;
    case 4: return calls_bare(value) - 1;
    case 5: return labs(catcher(9) - 90);
    case 6: return atol("66");
    case 7: abort();
    default: return -value;
  }
}

KEPT int compare(const void *left, const void *right) { return *(const long *)left % 10 - *(const long *)right % 10; }

int main() {
  static function *volatile all[] = {catcher, choose, calls_bare, loops_at_once, jumps_to_end};
  for (function *each : all)
    for (long value = 1; value < 7; value++) printf("%ld\n", each(value));
  long numbers[] = {19, 25, 31, 47};
  qsort(numbers, 4, sizeof *numbers, compare);
  if (!setjmp(back)) ends_early(1);
  printf("%ld\n", numbers[0]);
}
