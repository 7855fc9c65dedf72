// Dynamic exception specifications, and noexcept, which is a call that the table leaves out.
//@ flags: -std=c++14
//@ link: pie no-pie shared
//@ moved: narrow sealed
#include <cstdio>
#include <exception>
#include <unistd.h>
#define KEEP extern "C" __attribute__((noinline, used))

KEEP void thrower(int kind) {
  if (kind == 0) throw 1;
  if (kind == 1) throw 'c';
  if (kind == 2) throw 2.5;
}

KEEP int narrow(int kind) throw(int, char) {
  thrower(kind);
  return kind;
}

KEEP int sealed(int kind) noexcept {
  thrower(kind);
  return kind;
}

int main(int argc, char **) {
  std::set_unexpected([] { throw 99; });
  std::set_terminate([] {
    std::puts("terminated");
    std::fflush(stdout);
    _exit(0);
  });
  for (int kind = argc - 1; kind < 4; kind++) {
    try {
      std::printf("returned %d\n", narrow(kind));
    } catch (int value) {
      std::printf("int %d\n", value);
    } catch (char value) {
      std::printf("char %c\n", value);
    }
  }
  try {
    sealed(argc);
  } catch (...) {
  }
  return 1;
}
