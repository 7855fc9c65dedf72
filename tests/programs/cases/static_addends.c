// Data holds static functions' addresses plus constants, which relocations give as places in a section.
//@ evidence: relocs
//@ code: O2 O0
#include <stdio.h>

__attribute__((noinline)) static int first(int x) { return x + 1; }
__attribute__((noinline)) static int second(int x) { return x * 3; }
char *volatile displaced[] = {(char *)first - 63, (char *)second + 4097};
int (*volatile plain[])(int) = {first, second};

int main(void) {
  static volatile long addends[] = {-63, 4097};
  for (int i = 0; i < 2; i++) printf("%d %d\n", displaced[i] - addends[i] == (char *)plain[i], plain[i](5));
}
