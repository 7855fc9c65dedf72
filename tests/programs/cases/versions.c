// A plug-in with symbol versions, a constructor and a destructor, which is opened and closed twice.
//@ link: pie no-pie
//@ code: O2 O0 no-plt cet relr
//@ each: -Wl,--hash-style=gnu | -Wl,--hash-style=sysv
//@ build: echo 'V1 { global: answer; local: *; }; V2 { global: answer; } V1;' >map
//@ build: $CC -fPIC -shared -DLIBRARY $SOURCE -Wl,--version-script=map -o plugin.so
//@ build: $CC $LINK $SOURCE -o app
//@ stays: old_answer new_answer
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#ifdef LIBRARY
int old_answer(int x) { return x ? 41 : puts("old") < 0; }
int new_answer(int x) { return x ? 42 : puts("new") < 0; }
__asm__(".symver old_answer, answer@V1; .symver new_answer, answer@@V2");
__attribute__((constructor)) static void opened(void) { puts("opened"); }
__attribute__((destructor)) static void closed(void) { puts("closed"); }
#else
int main(void) {
  for (int round = 0; round < 2; round++) {
    void *plugin = dlopen("./plugin.so", round ? RTLD_NOW : RTLD_LAZY);
    int (*old)(int) = dlvsym(plugin, "answer", "V1"), (*new)(int) = dlsym(plugin, "answer");
    printf("%d\n", old(round));
    printf("%d\n", new(round));
    dlclose(plugin);
  }
}
#endif
