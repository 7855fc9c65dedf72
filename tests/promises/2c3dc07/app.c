// Has something for every field of the formats: a table, twins to fold, a rare path, and a call that only a
// forecast can see.

#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noipa))

KEEP long twin(long x) { return x > 5 ? x * 3 : x / 7; }
KEEP long other_twin(long x) { return x > 5 ? x * 3 : x / 7; }
KEEP long skipped(long x) { return x + 1; }
KEEP long pointed_at(long x) { return x - 3; }
long (*volatile step)(long) = pointed_at;

KEEP long pick(long i, long x) {
  switch (i % 6) {
    case 0: return twin(x) + 1;
    case 1: return other_twin(x) - 1;
    case 2: return skipped(x) ^ 5;
    case 3: return x >> 2;
    case 4: return i % 1000 == 4 ? twin(i) * other_twin(x) : x;
    case 5: return x & 0xffff;
  }
  abort();
}

int main(int argc, char **argv) {
  long sum = 0, rounds = argc > 1 ? atol(argv[1]) : 6000;
  for (long i = 0; i < rounds; i++) {
    __builtin_ia32_pause();
    sum = pick(i, step(sum));
  }
  printf("%ld\n", sum);
}
