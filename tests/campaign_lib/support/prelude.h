// What every idiom may use.
#ifdef __ASSEMBLER__
#define OBJECT(name) .globl name; .hidden name; name:
#define FUNCTION(name) .text; .type name, STT_FUNC; OBJECT(name) .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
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
