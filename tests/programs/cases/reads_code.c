// Code that is read as data keeps its bytes, and so do V8's builtins, which it finds by their offsets.
//@ architecture: x86-64
//@ code: O2 O0 cet
//@ evidence: relocs symbols
//@ alone: template data_in_code
//@ alone: Builtins_Add embedded
#include <stdio.h>

__asm__(".text; .type template, @function; template: .cfi_startproc; mov $77, %eax; ret; .cfi_endproc\n"
        ".size template, . - template\n"
        ".type Builtins_Add, @function; Builtins_Add: lea (%rdi, %rsi), %eax; nop; nop; ret\n"
        ".size Builtins_Add, . - Builtins_Add\n");
__attribute__((visibility("hidden"))) int template(void), Builtins_Add(int, int);

int main(void) {
  int constant;
  __asm__("mov template + 1(%%rip), %0" : "=r"(constant));
  printf("%d %d %d\n", constant, template(), Builtins_Add(1, 2));
}
