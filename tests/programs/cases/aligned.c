// Programs keep tags in the low bits of aligned functions' addresses.
//@ moved: aligned_4096
#include <stdint.h>
#include <stdio.h>

__attribute__((noinline, used, aligned(64))) int aligned_64(int x) { return x * 3 + 1000; }
__attribute__((noinline, used, aligned(4096))) int aligned_4096(int x) { return x * 5 + 1000; }
volatile uintptr_t tagged[] = {(uintptr_t)aligned_64, (uintptr_t)aligned_4096};
char *volatile odd = (char *)aligned_64 + 1;

int main(void) {
  int (*first)(int) = (void *)((tagged[0] + 63) & -64), (*second)(int) = (void *)((tagged[1] + 4095) & -4096);
  printf("%d %d\n", first(1), second(2));
  return tagged[0] % 64 || tagged[1] % 4096 || odd - 1 != (char *)tagged[0];
}
