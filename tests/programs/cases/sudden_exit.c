// Leaves without running exit handlers, as linkers and forked workers do.
//@ stays: steps_to_one
#include <unistd.h>

__attribute__((noinline, used)) int steps_to_one(unsigned long n) {
  int steps = 0;
  for (; n != 1; steps++)
    n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}

int main(int argc, char **argv) { _exit(steps_to_one(26 + argc) != 111); }
