// The label that others are counted from is the function's entry, and only data holds it.
//@ compiler: gcc
//@ code: O2 Os
//@ x86-64 only: -mindirect-branch
//@ each: -DAPART | -DIN_LINE | -DIN_LINE -mindirect-branch=thunk -fcf-protection=none
#include <stdio.h>

struct handlers {
  char *base;
  int distances[3];
};
static const struct handlers *volatile handlers;

__attribute__((noipa)) long run(void **next, long value) {
  static const struct handlers mine = {&&start, {&&halt - &&start, &&more - &&start, &&twice - &&start}};
#ifdef APART
start:
  if (!next) return handlers = &mine, 0;
  goto **next++;
more:
  value++;
  goto **next++;
twice:
  value *= 2;
#else
start:
  value += 3;
more:
  value++;
twice:
  value *= 2;
  if (!next) return handlers = &mine, 0;
#endif
  goto **next++;
halt:
  return value;
}

int main(void) {
  int program[] = {1, 2, 1, 2, 2, 0};
  void *code[6];
  run(0, 0);
  for (int i = 0; i < 6; i++) code[i] = handlers->base + handlers->distances[program[i]];
  printf("%ld\n", run(code, 0));
}
