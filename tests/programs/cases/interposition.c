// A library's calls still reach the program's definition, and both agree on every function's address.
//@ x86-64 only: gold
//@ link: pie no-pie
//@ code: O2 O0 Os no-plt cet relr crel
//@ flags: -rdynamic -fsemantic-interposition
//@ library:
//@ stays: calls_hook exported
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#define KEEP __attribute__((noinline, used))
int calls_hook(int), exported(int), hook(int);
void *address_of(int which);

#ifdef LIBRARY
KEEP int hook(int x) { return -1; }
KEEP int exported(int x) { return x > 1 ? x * x : hook(x); }
KEEP int calls_hook(int x) { return hook(x) + exported(x); }
void *address_of(int which) { return which ? (void *)hook : (void *)exported; }
#else
KEEP int hook(int x) { return x + 1000; }

int main(void) {
  int (*next)(int) = dlsym(RTLD_NEXT, "hook");
  printf("%d %d %d\n", calls_hook(1), calls_hook(2), next(0));
  Dl_info info;
  dladdr(hook, &info);
  puts(info.dli_sname);
  return address_of(0) != exported || address_of(1) != hook || dlsym(RTLD_DEFAULT, "hook") != hook;
}
#endif
