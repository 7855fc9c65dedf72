// The large code model makes every address by 64-bit arithmetic; the others here change prologues and padding.
//@ link: pie no-pie shared
//@ linker: bfd lld
//@ code: O2 O0 Os
//@ x86-64 only: -mcmodel=large
//@ each: -mcmodel=large | -fstack-protector-all -fstack-clash-protection | -fno-omit-frame-pointer -falign-loops=64 | -ffunction-sections -Wl,--gc-sections,-z,noseparate-code | -Wl,-z,max-page-size=0x200000,-z,norelro
//@ moved: [shuffled] choose
#include <stdio.h>

static int negated(int x) { return -x; }
int (*volatile pointer)(int) = negated;

__attribute__((noinline, used)) int choose(int kind) {
  volatile char space[20000];
  space[kind] = 3;
  switch (kind) {
  case 0: return pointer(4);
  case 1: return pointer == negated;
  case 2: return printf("two\n");
  case 3: return space[3];
  case 4: return pointer(kind) * 9;
  case 5: return puts("five") > 0;
  }
  return 0;
}

int main(int argc, char **argv) {
  for (int kind = argc - 1; kind < 7; kind++)
    printf("%d\n", choose(kind));
}
