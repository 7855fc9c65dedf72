// Functions with blocks that run often, seldom and never; calls through pointers; and, given an argument, time in libc.
#include <cstdio>
#include <cstring>
#include <utility>

#define KEPT __attribute__((noinline))

static volatile unsigned sink;

extern "C" {
KEPT unsigned leaf(unsigned x) { return x * 2654435761u >> 7; }
KEPT unsigned leaf_twice(unsigned x) { return leaf(leaf(x) + 1) + 1; }
KEPT unsigned skipped(unsigned x) { return x % 3 ? leaf(x) + 3 : sink; }
KEPT unsigned never_called(unsigned x) { return x + sink; }
}

namespace work {
template <int N> KEPT unsigned step(unsigned x) {
  if (x % 500 == N) {
#pragma GCC unroll 12
    for (unsigned i = 0; i < 12; i++) sink = sink * 31 + i * N;
  }
  if (x == 0xdeadbeef) std::printf("never %d\n", N);
  return leaf(x + N) + 1;
}

KEPT unsigned choose(unsigned x) {
  switch (x % 7) {
  case 0: return leaf(x) + 2;
  case 1: return sink + 5;
  case 2: return skipped(x) * 3;
  case 3: return x * x;
  case 4: return leaf_twice(x) ^ 9;
  default: return 1;
  }
}

template <int... N> unsigned run(std::integer_sequence<int, N...>) {
  static unsigned (*volatile steps[])(unsigned) = {step<N>...};
  unsigned sum = 0;
  for (unsigned x = 0; x < 2000; x++) {
    for (unsigned i = 0; i < sizeof...(N) && i < 3 * x; i++) sum += steps[i](x);
    for (unsigned i = 0; i < 100; i++) sum += choose(x + i);
  }
  return sum;
}
} // namespace work

int main(int count, char **) {
  char buffer[1 << 20];
  void *(*volatile fill)(void *, int, size_t) = std::memset;
  for (int i = 0; count > 1 && i < 5000; i++) fill(buffer, i, sizeof buffer);
  std::printf("%u\n", work::run(std::make_integer_sequence<int, 110>()));
}
