// The library that does the work.
#include <stdio.h>

__attribute__((noinline)) unsigned long collatz(unsigned long x) { return x & 1 ? 3 * x + 1 : x / 2; }

unsigned long work(long rounds) {
  unsigned long x = 27, sum = 0;
  for (long round = 0; round < rounds; round++) {
    x = x == 1 ? 27 + round % 1000 : collatz(x);
    if (x == 0) puts("never");
    sum += x;
  }
  return sum;
}

// A test may require this to be in the old code, which rbolt doesn't promise.
extern const char etext[] __attribute__((visibility("hidden")));
__attribute__((noinline)) static int is_below_etext(void) { return (const char *)__builtin_return_address(0) < etext; }
int is_unmoved(void) { return is_below_etext() == 1; }
