// Jump tables: bounded or not, nested, with a hoisted base, with unreachable cases, and indexed from an offset.
//@ stays: dense nested in_loop unbounded masked
//@ moved: tail_table
#include <stdio.h>
#define KEEP __attribute__((noinline, used))

KEEP int opaque(int x) {
  __asm__ volatile("" : "+r"(x));
  return x;
}
#define CASES(first, leave)                      \
  case first: x = opaque(x) + 1; leave;          \
  case first + 1: x = opaque(x) * 3; leave;      \
  case first + 2: x = opaque(x + 2) ^ 77; leave; \
  case first + 3: x -= opaque(5); leave;         \
  case first + 4: x = opaque(-x) / 3; leave;     \
  case first + 5: x |= opaque(x >> 1); leave;

KEEP int dense(long kind, int x) {
  switch (kind) { CASES(-2, break) CASES(6, return x + 1) }
  return x;
}

KEEP int nested(unsigned char outer, short inner, int x) {
  switch (outer) {
    CASES(1, break)
  case 7:
    switch (inner) { CASES(3, return x) }
  }
  return -x;
}

KEEP int in_loop(const unsigned char *kinds, int x) {
  for (; *kinds; kinds++) {
    switch (*kinds) { CASES('a', break) }
    switch (kinds[1]) { CASES('b', continue) }
    x &= 0xffff;
  }
  return x;
}

KEEP int unbounded(unsigned kind, int x) {
  switch (kind) {
    CASES(0, break)
  case 7: return opaque(9) + x;
  default: __builtin_unreachable();
  }
  return x + 4;
}

KEEP int masked(unsigned kind, int x) {
  switch (kind & 7) {
    CASES(0, break)
  case 6: return opaque(6) - x;
  case 7: return opaque(x) << 2;
  }
  return x;
}

static int twice(int x) { return 2 * x; }
static int negated(int x) { return -x; }
// GCC folds the 2 into the table's address, which then lies in some other object.
KEEP int tail_table(long index, int x) {
  static int (*const functions[])(int) = {twice, negated, opaque};
  return functions[index - 2](x);
}

int main(void) {
  for (int i = opaque(-4); i < 14; i++)
    printf("%d %d %d %d\n", dense(i, 40), nested(i, 4, 41), nested(opaque(7), i, 42), masked(i, 43));
  for (int i = opaque(0); i < 6; i++)
    printf("%d %d %d\n", unbounded(i, 44), unbounded(opaque(7), i), tail_table(2 + i % 3, 45));
  printf("%d\n", in_loop((const unsigned char *)"abcdefgzfedcba" + opaque(0), 1));
}
