// Without position independence a number can equal a function's address. It must keep its value.
//@ linker: bfd lld
//@ link: no-pie static
//@ code: O2 O0
//@ build: $CC $LINK $SOURCE -o app
//@ build: $CC $LINK $SOURCE -DNUMBER=0x$(nm app | awk '$3 == "target" { print $1 }') -o app
//@ stays: target
#include <stdio.h>
#ifndef NUMBER
#define NUMBER 0x412345
#endif

__attribute__((noinline, used)) int target(int x) { return x * 3 + 1000; }
int (*volatile pointer)(int) = target;
volatile long in_data = NUMBER;

int main(void) {
  volatile long in_code = NUMBER;
  printf("%lx %lx %d %d\n", in_data, in_code, pointer(1), pointer == target);
}
