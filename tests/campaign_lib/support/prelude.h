// What every idiom may use.
#ifdef __aarch64__
#define PUSHED_BY_CALL 0
#define START_CODE .text; .balign 4
#else
#define PUSHED_BY_CALL 8
#define START_CODE .text
#endif
// The landing pads for calls and for jumps, where the build has them.
#ifdef __ARM_FEATURE_BTI_DEFAULT
#define BTI_C hint 34
#define BTI_J hint 36
#else
#define BTI_C
#define BTI_J
#endif

#ifdef __ASSEMBLER__
#define OBJECT(name) .globl name; .hidden name; name:
#define FUNCTION(name) START_CODE; .type name, STT_FUNC; OBJECT(name) .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
#ifdef __aarch64__
#ifdef __ARM_FEATURE_PAC_DEFAULT
#define SIGN hint 25; .cfi_negate_ra_state
#define AUTHENTICATE hint 29; .cfi_negate_ra_state
#else
#define SIGN BTI_C
#define AUTHENTICATE
#endif
// A frame of this many bytes, the first 16 of which are its record.
#define PROLOGUE(size) \
  SIGN; stp x29, x30, [sp, -size]!; .cfi_def_cfa_offset size; .cfi_offset 29, -size; .cfi_offset 30, 8 - size; mov x29, sp
#define EPILOGUE(size) ldp x29, x30, [sp], size; .cfi_restore 29; .cfi_restore 30; .cfi_def_cfa_offset 0; AUTHENTICATE
#define ADDRESS(register, symbol) adrp register, symbol; add register, register, :lo12:symbol
// A register by its number, which may be a macro.
#define JOIN(letter, number) letter##number
#define X(number) JOIN(x, number)
#define W(number) JOIN(w, number)
#endif
.section .note.GNU-stack, ""
#else
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif
#ifdef __cplusplus
#define EXTERN extern "C" __attribute__((visibility("hidden")))
#else
#define EXTERN extern __attribute__((visibility("hidden")))
#endif
#define QUOTE(words) #words
#define TEXT(words) QUOTE(words)

// Where a table is, and how a value leaves a function.
#define CONSTANT 1
#define WRITABLE 2
#define ON_STACK 3
#define DISTANCES 4
#define THREAD_LOCAL 5
#define RETURNED 1
#define STORED 2
#define PASSED 3
#define WRITTEN 4

typedef unsigned long word;
static volatile word sink;
static int in_training;

static APART word opaque(word x) { return sink = x; }
static __attribute__((cold, noinline)) word seldom(word x) { return sink = x * 0x2545f491 + 1; }

// A number below the count, mostly 0, so that calls are promoted. Training sees only the lower half, so that a
// trained copy later runs code that it took for cold.
static APART unsigned pick(word x, unsigned count) {
  x = (x ^ x >> 29) * 0x9e3779b97f4a7c15;
  return x >> 63 ? 0 : (x >> 32) % (in_training ? (count + 1) / 2 : count);
}

static void report(const char *name, word (*run)(word), int rounds) {
  word x = 1;
  for (int round = 0; round < rounds; round++) {
    x = (x ^ run(x) >> 1) * 0x9e3779b97f4a7c15 + round;
    x ^= x >> 31;
  }
  printf("%s %lx\n", name, x);
  fflush(stdout);
}
#endif
