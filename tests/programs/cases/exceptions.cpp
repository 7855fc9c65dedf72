// Throws through clean-ups, catches by type, rethrows, and throws from cold code and from the library.
//@ stays: cleans_up catcher
// Unoptimized, a throw returns to the next case's label, and so is made from the old body.
//@ stays: [!O0] thrower
//@ moved: thrower cleans_up catcher rethrower from_library
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <vector>
#define KEEP extern "C" __attribute__((noinline, used))

struct Noisy {
  int id;
  ~Noisy() { std::printf("~%d %d\n", id, std::uncaught_exceptions()); }
};
struct Base { virtual ~Base() {} int code = 1; };
struct Derived : Base { Derived() { code = 2; } };

KEEP int thrower(int kind) {
  Noisy noisy{kind};
  switch (kind) {
  case 0: throw 7;
  case 1: throw Base();
  case 2: throw Derived();
  case 3: throw std::runtime_error("runtime");
  case 4: throw "text";
  case 5: throw 2.5;
  }
  return kind;
}

// Arguments on the stack make GCC say how many bytes a landing pad must pop.
KEEP long many(long a, long b, long c, long d, long e, long f, long g, long h) {
  return thrower(a) + b + c + d + e + f + g + h;
}

KEEP int cleans_up(int kind) {
  Noisy first{10};
  volatile char *space = (char *)__builtin_alloca(kind + 1);
  *space = 1;
  if (kind & 1) {
    Noisy second{11};
    return many(kind, kind, 2, 3, 4, 5, kind, *space);
  }
  return thrower(kind) + *space;
}

KEEP int catcher(int kind) {
  try {
    return cleans_up(kind);
  } catch (int value) {
    return value;
  } catch (Derived &derived) {
    return 100 + derived.code;
  } catch (Base &base) {
    return 200 + base.code;
  } catch (std::exception &error) {
    return std::puts(error.what()) < 0;
  }
}

KEEP int rethrower(int kind) {
  std::exception_ptr saved;
  try {
    try {
      return catcher(kind);
    } catch (...) {
      Noisy noisy{12};
      throw;
    }
  } catch (const char *text) {
    return *text;
  } catch (...) {
    saved = std::current_exception();
  }
  std::rethrow_exception(saved);
}

KEEP int from_library(unsigned index) {
  try {
    return std::vector<int>(3, 9).at(index);
  } catch (std::out_of_range &) {
    return -1;
  }
}

int main(int argc, char **) {
  for (int kind = argc - 1; kind < 8; kind++) {
    try {
      std::printf("%d %d\n", rethrower(kind), from_library(kind));
    } catch (double value) {
      std::printf("%g\n", value);
    }
  }
}
