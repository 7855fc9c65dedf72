// Code is entered at a function's address plus an offset, after that address has been on the stack or been returned.
//@ architecture: x86-64
//@ link: pie no-pie
//@ code: O2 O0
//@ evidence: relocs stripped
//@ each: -DBASE=local | -DBASE=getter()
#include <stdio.h>

// Stubs of one size share an unwind entry, and another function follows them.
__asm__(".text; .balign 16; .type stubs, @function; stubs: .cfi_startproc; .rept 4; inc %edi; .endr\n"
        "mov %edi, %eax; ret; .cfi_endproc; .size stubs, . - stubs\n"
        ".balign 16; .type next, @function; next: .cfi_startproc; mov $-1, %eax; ret; .cfi_endproc; .size next, . - next");
__attribute__((visibility("hidden"))) int stubs(int);
static const volatile int offsets[] = {0, 2, 4, 6, 16};

__attribute__((noinline, used)) char *getter(void) {
  char *address = (char *)stubs;
  __asm__ volatile("" : "+r"(address));
  return address;
}

int main(void) {
  char *local = (char *)stubs;
  for (int i = 0; i < 5; i++) printf("%d\n", ((int (*)(int))(BASE + offsets[i]))(0));
}
