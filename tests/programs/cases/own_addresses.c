// Compilers compute with the addresses of code too: the large model finds the GOT from the function's own, kCFI reads
// a hash before the callee's, and load hardening compares each return address with a label.
//@ architecture: x86-64
//@ compiler: gcc clang
//@ evidence: relocs
//@ linker: bfd lld
//@ link: pie no-pie
//@ code: O2 O0
//@ each: -DFIRST | -DSECOND
//@ build: [gcc] $CC -mcmodel=large $LINK $SOURCE -o app
//@ build: [clang -DFIRST] $CC -fsanitize=kcfi $LINK $SOURCE -o app
//@ build: [clang -DSECOND] $CC -mspeculative-load-hardening $LINK $SOURCE -o app
//@ check: for seed in 1 2 3; do rbolt old/app -o other --shuffle $seed >/dev/null; [ "$(./other)" = "$(old/app)" ]; done
#include <stdio.h>

int counter = 42, *volatile where = &counter;
static int get(void) { return counter; }
int (*volatile hook)(void) = get;

int main(void) {
  long sum = 0;
  for (int i = 0; i < 1000; i++) sum += hook();
  puts("sum");
  printf("%ld %d\n", sum, *where);
}
