// The linker folds identical functions, which then share a body, several symbols and perhaps several unwind entries.
//@ linker: gold lld mold
//@ link: pie no-pie shared
//@ evidence: symbols stripped
//@ code: O2 O0 Os
//@ flags: -ffunction-sections -Wl,--icf=all -fno-ipa-icf
//@ compiler: gcc
//@ moved: first second
#include <cstdio>
#define TWIN(name) \
  extern "C" __attribute__((noinline, used, visibility("hidden"))) int name(int x) { \
    if (x > 2) throw x; \
    return x * 5 + 1; \
  }
TWIN(first)
TWIN(second)

int main(int argc, char **) {
  try {
    std::printf("%d %d\n", first(argc), second(argc + 1));
    second(argc + 2);
  } catch (int value) {
    std::printf("%d\n", value);
  }
}
