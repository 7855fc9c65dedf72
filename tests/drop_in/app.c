// app ROUNDS [family]: calls `step` ROUNDS times; with `family`, also in a thread and in a forked child.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))

static long rounds;

__attribute__((cold, noipa)) void complain(long value) { printf("rare %ld\n", value); }

KEEP long step(long value) {
  if (value == 77) complain(value);
  switch (value % 7) {
  case 0: return value * 3;
  case 1: return value ^ 99;
  case 2: return value / 5;
  case 3: return value - 11;
  case 4: return value << 2;
  default: return 1;
  }
}

// Named as two functions that CPython's build skips.
KEEP static long sre_ucs1_match(long value) { return value % 3 ? value : value / 3; }
KEEP long _PyEval_EvalFrameDefault(long value) { return value % 5 ? value : value / 5; }

KEEP static void *work(void *unused) {
  long (*volatile indirect)(long) = step, sum = 0;
  for (long round = 0; round < rounds; round++)
    sum += _PyEval_EvalFrameDefault(sre_ucs1_match(indirect(round)));
  return (void *)sum;
}

int main(int argc, char **argv) {
  rounds = atol(argv[1]);
  if (argc > 2) {
    if (fork() == 0) _exit(work(NULL) == NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(NULL);
    pthread_join(thread, NULL);
    wait(NULL);
    return 0;
  }
  printf("%ld\n", (long)work(NULL));
  return 0;
}
