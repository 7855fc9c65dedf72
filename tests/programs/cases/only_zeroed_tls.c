// With .tbss and no .tdata, mold gives the RELRO segment an offset of 0.
//@ architecture: x86-64
//@ linker: mold
//@ link: pie no-pie shared
//@ each: -DALIGNMENT=4 | -DALIGNMENT=64
//@ moved: count
#include <stdio.h>
#ifndef ALIGNMENT
#define ALIGNMENT 4
#endif

__thread _Alignas(ALIGNMENT) int calls;

__attribute__((noinline, used)) int count(void) { return ++calls; }

int main(void) { printf("%d\n", count() + count()); }
