// The code lies in two places 200 MiB apart, between which the linker has put veneers.
//@ architecture: aarch64
//@ linker: bfd lld
//@ link: pie no-pie static shared
//@ form: usual
//@ code: O2 Os cet
//@ flags: -Wl,--section-start=.distant=0xd000000
//@ moved: main near distant
#include <stdio.h>

#define KEPT __attribute__((noinline, used, visibility("hidden")))

KEPT long distant(long value);

KEPT long near(long value) {
  printf("near %ld\n", value);
  return value > 0 ? distant(value - 1) + value : 0;
}

KEPT __attribute__((section(".distant"))) long distant(long value) {
  printf("distant %ld\n", value);
  return value % 2 ? near(value - 1) : 3 * near(value);
}

long (*volatile pointers[])(long) = {near, distant};

int main(void) { printf("%ld %ld\n", pointers[0](5), pointers[1](4)); }
