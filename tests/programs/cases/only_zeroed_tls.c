// With .tbss and no .tdata, mold gives the RELRO segment an offset of 0.
//@ linker: mold
//@ link: pie no-pie shared
//@ moved: count
#include <stdio.h>

__thread int calls;

__attribute__((noinline, used)) int count(void) { return ++calls; }

int main(void) { printf("%d\n", count() + count()); }
