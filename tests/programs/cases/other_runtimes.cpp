// Exceptions with libc++abi, with basic-block sections, and with Clang's own splitting.
//@ architecture: x86-64
//@ compiler: clang
//@ linker: lld
//@ link: pie no-pie shared
//@ code: O2 O0 Os cet
//@ each: -stdlib=libc++ | -fbasic-block-sections=all | -fsplit-machine-functions -mllvm -mfs-split-ehcode
//@ moved: relay
#include <cstdio>
#define KEEP extern "C" __attribute__((noinline, used))

struct Noisy {
  ~Noisy() { std::puts("cleaned"); }
};

KEEP void thrower(int kind) {
  if (kind == 1) throw 1;
  if (kind == 2) throw 'c';
}

KEEP int relay(int kind) {
  Noisy noisy;
  try {
    for (int i = 0; i < kind; i++)
      thrower(kind - i);
  } catch (char) {
    return 5;
  }
  return 6;
}

int main(int argc, char **) {
  for (int kind = argc - 1; kind < 4; kind++) {
    try {
      std::printf("%d\n", relay(kind));
    } catch (int value) {
      std::printf("caught %d\n", value);
    }
  }
}
