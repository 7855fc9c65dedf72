// Nested functions with trampolines and non-local gotos, clones for each processor, and code that GCC instruments.
//@ compiler: gcc
//@ linker: bfd lld
//@ link: pie no-pie
//@ code: O2 O0 cet
//@ flags: -Wl,-z,execstack
//@ each: | -fsanitize=undefined | -pg | --coverage
//@ moved: main
#include <stdio.h>

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
int sum(int *values, int count) {
  int total = 0;
  while (count--)
    total += *values++;
  return total;
}

__attribute__((noipa)) void each(void (*visit)(int)) {
  for (int i = 0;; i++)
    visit(i);
}

__attribute__((noipa)) int search(int limit) {
  __label__ done;
  int values[100], count = 0;
  void visit(int i) {
    values[count++] = i;
    if (sum(values, count) > limit)
      goto done;
  }
  each(visit);
done:
  return count;
}

int main(void) { printf("%d\n", search(50)); }
