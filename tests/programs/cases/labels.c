// Label addresses that escape to the heap, are compared, or are stored as distances.
//@ moved: [!lto] threaded distances
#include <stdio.h>
#include <stdlib.h>
#define KEEP __attribute__((noinline, used))

// As PostgreSQL does: the first call hands out the labels, and later ones jump through copies of them.
KEEP long threaded(void **program, void *const **labels) {
  static void *const table[] = {&&add, &&triple, &&stop};
  if (labels) {
    *labels = table;
    return 0;
  }
  long value = 0;
  goto **program++;
add:
  value += *program == &&triple ? 5 : 1;
  goto **program++;
triple:
  value *= 3;
  goto **program++;
stop:
  return value;
}

KEEP long distances(const volatile char *code) {
  static const int table[] = {&&add - &&add, &&triple - &&add, &&stop - &&add};
  long value = 0;
  goto *(&&add + table[*code++]);
add:
  value += 2;
  goto *(&&add + table[*code++]);
triple:
  value *= 3;
  goto *(&&add + table[*code++]);
stop:
  return value;
}

int main(void) {
  static volatile char code[] = {0, 1, 0, 0, 1, 1, 2};
  void *const *labels;
  threaded(0, &labels);
  void **program = malloc(sizeof code * sizeof *program);
  for (unsigned i = 0; i < sizeof code; i++)
    program[i] = labels[code[i]];
  printf("%ld %ld\n", threaded(program, 0), distances(code));
}
