// Clang's checks of indirect calls read a type's hash just before the callee, or compare its address with a table's.
//@ compiler: clang
//@ linker: lld
//@ link: pie no-pie
//@ code: O2 O0
//@ each: -fsanitize=kcfi | -fsanitize=function -fsanitize-trap=all | -flto -fvisibility=hidden -fsanitize=cfi-icall -fno-sanitize-ignorelist
//@ moved: main
#include <stdio.h>

int twice(int x) { return 2 * x; }
int squared(int x) { return x * x; }
int (*volatile pointers[])(int) = {twice, squared};

int main(void) { printf("%d %d\n", pointers[0](5), pointers[1](5)); }
