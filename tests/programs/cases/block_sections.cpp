// With a section for each block, a function has many unwind entries and exception tables, of which the linker drops
// some; and a block that looks like a function has a live red zone. Linked with lld or mold, the input itself aborts.
//@ architecture: x86-64
//@ compiler: clang
//@ linker: bfd gold
//@ code: O2 O0 cet
//@ flags: -fbasic-block-sections=all
#include <cstdio>
#define KEEP __attribute__((noinline))

struct Guard {
  int number;
  ~Guard() { std::printf("%d\n", number); }
};

KEEP int risky(int number) {
  if (number > 5)
    throw number;
  return number;
}

KEEP int catches(int x) {
  Guard guard{x};
  try {
    switch (x % 5) {
    case 0: return risky(x);
    case 1: return risky(x + 1) * 2;
    case 2: return risky(3) + risky(x);
    case 3: return 9;
    case 4: return -risky(x);
    }
  } catch (int thrown) {
    if (thrown & 1)
      throw;
    return -thrown;
  }
  return 0;
}

KEEP long leaf(int choice, long x) {
  volatile long kept = x;
  switch (choice) {
  case 0: return kept + 1;
  case 1: return kept * 3;
  case 2: return kept ^ 9;
  case 3: return -kept;
  case 4: return kept / 7;
  case 5: return kept << 2;
  }
  return 0;
}

int main() {
  for (int i = 0; i < 20; i++)
    try {
      std::printf("%ld ", leaf(i % 6, 700));
      std::printf("%d ", catches(i));
    } catch (...) {
      std::puts("caught");
    }
}
