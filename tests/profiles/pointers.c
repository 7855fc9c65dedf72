// Spends its time in a function that only a pointer reaches.

#define KEEP __attribute__((noipa))

KEEP static long usual(long x) {
  for (int round = 0; round < 8; round++) x = x * x % 1000003 + round;
  return x;
}

KEEP static long unseen(long x) { return x - 3; }

long (*volatile table[])(long) = {usual, unseen};

int main(int argc, char **argv) {
  (void)argv;
  long sum = 0;
  for (long i = 0; i < 4000000; i++) sum += table[argc - 1](i);
  return sum == 0;
}
