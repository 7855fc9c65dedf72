// Ways in which plain C asks whether a return address lies in a function, or copies one. Each is built alone, as one
// range could hide the next.
//@ link: pie no-pie
//@ code: O2 O0
//@ flags: [gcc] -fno-toplevel-reorder
//@ each: -DMINUS_ONE | -DMASKED | -DIN_LOCALS | -DIN_GLOBALS | -DAROUND_ANOTHER | -DAFTER_LONG_PATH | -DAFTER_DISPATCH | -DAFTER_DISPATCH -DSPILLED | -DCOPIED
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#define KEEP __attribute__((noinline, used))
#define FOUR(x) x x x x

volatile int counter;
uintptr_t seen, low, high;

KEEP void note(void) { seen = (uintptr_t)__builtin_return_address(0); }
KEEP void first(void) { note(), counter = 1; }
KEEP void second(void) { note(), counter = 2; }
KEEP void last(void) { counter = 3; }

#if defined MINUS_ONE
KEEP int ask(void) { return first(), seen - 1 - (uintptr_t)first < 32; }
#elif defined MASKED
volatile uintptr_t none, all = -1;
KEEP int ask(void) { return first(), seen - (((uintptr_t)first | none) & all) < 32; }
#elif defined IN_LOCALS
KEEP int ask(void) {
  uintptr_t start = (uintptr_t)first, end = (uintptr_t)second;
  first();
  return start <= seen && seen < end;
}
#elif defined IN_GLOBALS
KEEP int is_inside(void) { return low <= seen && seen < high; }
KEEP int ask(void) { return low = (uintptr_t)first, high = (uintptr_t)second, first(), is_inside(); }
#elif defined AROUND_ANOTHER
void (*volatile hook)(void);
KEEP int ask(void) { return hook = second, hook(), (uintptr_t)first <= seen && seen < (uintptr_t)last; }
#elif defined AFTER_LONG_PATH
KEEP int is_near(uintptr_t start, int is_slow) {
  if (__builtin_expect(is_slow, 1)) {
    FOUR(FOUR(FOUR(FOUR(FOUR(FOUR(counter++;))))))
    return start != 0;
  }
  return seen - start < 64;
}
KEEP int ask(void) { return first(), is_near((uintptr_t)first, counter - 1); }
#elif defined AFTER_DISPATCH
KEEP int ask(void) {
  static void *const handlers[] = {&&call, &&check, &&halt};
  static volatile unsigned char code[] = {0, 1, 2};
  int hits = 0, next = 0;
#ifdef SPILLED
  volatile uintptr_t start = (uintptr_t)&&call;
#else
#define start (uintptr_t)&&call
#endif
  goto *handlers[code[next++]];
call:
  note(), hits += 100;
  goto *handlers[code[next++]];
check:
  hits += seen - start < 24;
  goto *handlers[code[next++]];
halt:
  return hits;
}
#else
KEEP int stub(int x) { return x * 7 + 3; }
KEEP int ask(void) {
  static volatile size_t size = 64;
  void *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, (void *)stub, size);
  return stub(size) + ((int (*)(int))page)(5);
}
#endif

int main(void) { printf("%d\n", ask()); }
