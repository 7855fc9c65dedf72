// __morestack returns to one byte past its caller's return address.
//@ architecture: x86-64
//@ compiler: gcc
//@ linker: gold
//@ link: pie no-pie
//@ code: O2 O0
//@ flags: -fsplit-stack
//@ alone: deep split_stack
//@ alone: main split_stack
#include <stdio.h>

__attribute__((noinline, used)) long deep(long n) {
  volatile char space[20000];
  space[n] = n;
  return n ? deep(n - 1) + space[n] : 0;
}

int main(void) { printf("%ld\n", deep(2000)); }
