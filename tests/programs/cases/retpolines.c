// Indirect branches and returns made of a call whose return address is overwritten.
//@ architecture: x86-64
//@ code: O2 O0 Os relr
//@ link: pie no-pie static shared
//@ flags: [gcc] -mindirect-branch=thunk -mfunction-return=thunk -fcf-protection=none
//@ flags: [clang] -mretpoline
#include <stdio.h>

static int twice(int x) { return 2 * x; }
int (*volatile pointer)(int) = twice;

__attribute__((noinline, used)) int apply(const volatile char *code) {
  static void *const handlers[] = {&&call, &&stop};
  int value = 1;
  goto *handlers[*code++];
call:
  value = pointer(value);
  goto *handlers[*code++];
stop:
  return pointer(value);
}

int main(void) {
  static volatile char code[] = {0, 0, 0, 1};
  printf("%d\n", apply(code));
}
