// When GCC writes unwind entries itself, a function without an exception table gets a null pointer to one.
//@ architecture: x86-64
//@ compiler: gcc
//@ link: pie no-pie
//@ code: O2 Os
//@ flags: -fno-dwarf2-cfi-asm
//@ moved: main
#include <cstdio>

struct Noisy {
  ~Noisy() { puts("gone"); }
};

__attribute__((noinline)) int plain(int x) { return x * 3; }

int main(int argc, char **argv) {
  Noisy noisy;
  printf("%d\n", plain(argc));
}
