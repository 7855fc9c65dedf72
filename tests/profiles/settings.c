// Spends its time in one slow instruction, and then calls a function that only the heap names.

#include <stdlib.h>

#define KEEP __attribute__((noipa))

KEEP static long usual(long x) { return x + 1; }
KEEP static long unseen(long x) { return x - 3; }

struct settings {
  long (*step)(long);
};

KEEP static long run(struct settings *volatile *settings, long x) {
  __builtin_ia32_pause();
  return (*settings)->step(x) + 1;
}

int main(int argc, char **argv) {
  (void)argv;
  struct settings *volatile settings = malloc(sizeof *settings);
  settings->step = argc > 1 ? unseen : usual;
  long sum = 0;
  for (long i = 0; i < 3000000; i++) sum = run(&settings, sum);
  return sum == 0;
}
