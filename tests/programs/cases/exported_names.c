// dladdr names the function that any of its code belongs to, as crash logs need. Searches by name find what they did.
//@ link: pie no-pie shared
//@ code: O2 O0 cet
//@ flags: -rdynamic
//@ each: -Wl,--hash-style=gnu | -Wl,--hash-style=sysv | -Wl,--hash-style=both
//@ moved: inner outer
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static const char *name_of(void *address) {
  Dl_info info;
  return dladdr(address, &info) && info.dli_sname ? info.dli_sname : "?";
}

__attribute__((noinline)) int inner(int way) { return printf("%d %s\n", way, name_of(__builtin_return_address(0))); }

__attribute__((noinline)) int outer(int way) {
  volatile int sum = 0;
  if (way & 1) sum += inner(1);
  if (way & 2) sum += inner(2) * 3;
  if (way & 4) sum += inner(4) * 5;
  return sum;
}

int main(void) {
  for (volatile int way = 0; way < 8; way++) outer(way);
  printf("%d %s %s\n", inner(0), name_of(inner), name_of(outer));
  return dlsym(RTLD_DEFAULT, "inner") != inner || dlsym(RTLD_DEFAULT, "outer") != outer;
}
