/* Valid as C and as C++. Every path to `leaf` has tail calls, whose frames a debugger can only infer. */
#include "sample.h"

KEEP int leaf(int value) {
  seen = value;
  return probe(7) + 1;
}

KEEP static int inner(int value) {
  if (value > 100)
    seen += value;
  return leaf(value + 3);
}

KEEP int outer(int value) {
  if (value & 1)
    seen = 5;
  return inner(value * 2);
}

#ifdef SPECIALIZED
/* GCC makes a copy of this for its constant argument, under another symbol. */
__attribute__((noinline)) static
#else
KEEP
#endif
int scaled(int value, int scale) {
  seen = scale;
  return leaf(value * scale);
}

/* Only the call site knows `value` once `probe` has been called. */
KEEP int forgetful(int value) {
  probe(value);
  probe(1);
  return leaf(9);
}

int main(int count, char **words) {
  (void)words;
  return outer(4) + outer(77) + scaled(count, 6) + forgetful(12) == 0;
}
