// A switch goes through a retpoline, so no jump shows its cases, and one of them lies just past the start of a block.
//@ architecture: x86-64
//@ compiler: gcc
//@ code: O2 Os
//@ flags: -mindirect-branch=thunk -fjump-tables
//@ check: for seed in $(seq 12); do rbolt old/app -o other --shuffle $seed >/dev/null; [ "$(LD_LIBRARY_PATH=old ./other)" = "$(LD_LIBRARY_PATH=old old/app)" ]; done
#include <stdio.h>

volatile unsigned sink;
#define FUNCTION(name)                                                        \
  __attribute__((noipa)) unsigned name(unsigned kind, unsigned x, unsigned y) { \
    if (y == 77) {                                                            \
      sink = 1, sink = 2;                                                     \
      goto middle;                                                            \
    }                                                                         \
    if (y & 1) goto middle;                                                   \
    switch (kind) {                                                           \
    case 0: middle: x++;                                                      \
    case 1: x *= 5, sink = x; break;                                          \
    case 2: return 1;                                                         \
    case 3: return x * y;                                                     \
    case 4: return ~x;                                                        \
    case 5: return x / 3;                                                     \
    }                                                                         \
    return x + y;                                                             \
  }
FUNCTION(a) FUNCTION(b) FUNCTION(c) FUNCTION(d) FUNCTION(e) FUNCTION(f) FUNCTION(g) FUNCTION(h)
unsigned (*functions[])(unsigned, unsigned, unsigned) = {a, b, c, d, e, f, g, h};

int main(void) {
  unsigned sum = 0;
  for (int run = 0; run < 128; run++) sum = sum * 31 + functions[run / 16](run / 2 % 8, sum, run % 2);
  printf("%u\n", sum);
}
