// Labels keep their values: other functions add old distances to them, and compare them with return addresses.
//@ architecture: x86-64
//@ code: O2 O0 Os cet
//@ moved: calls_back
//@ moved: [gcc] interpret
#include <stdio.h>
#define KEEP __attribute__((noinline, used))
#define BEGIN(name) ".globl " #name "; .hidden " #name "; .type " #name ", @function; " #name ": .cfi_startproc; endbr64\n"
#define END(name) ".cfi_endproc; .size " #name ", . - " #name "\n"

struct operations {
  char *base;
  const int *distances;
};
static const struct operations *operations;

// Only its distance leads to `twice`, which may lie within a jump's size of `more`.
KEEP long interpret(void **next) {
  static const int distances[] = {&&halt - &&more, 0, &&twice - &&more};
  static const struct operations mine = {&&more, distances};
  long value = 0;
  if (!next) {
    operations = &mine;
    return 0;
  }
  goto **next++;
more:
  value++;
twice:
  value *= 2;
  goto **next++;
halt:
  return value;
}

// Each label is also where a call returns to.
__asm__(".text\n" BEGIN(calls_back) "push %rbx; .cfi_adjust_cfa_offset 8; mov %rdi, %rbx\n"
        "call which_site; .Lone: test %rbx, %rbx; jz .Lend; xchg %rax, %rbx; jmp *%rax\n"
        ".Ltwo: call which_site; .Lthree: add %ebx, %eax; .Lend: pop %rbx; .cfi_adjust_cfa_offset -8; ret\n" END(calls_back)
        ".data; .balign 8; sites: .quad .Lone, .Ltwo, .Lthree; .text");
extern __attribute__((visibility("hidden"))) void *sites[];
int calls_back(void *label);

KEEP __attribute__((visibility("hidden"))) int which_site(void) {
  for (int site = 0; site < 3; site++)
    if (sites[site] == __builtin_return_address(0)) return 10 + site;
  return 0;
}

int main(void) {
  static volatile int program[] = {1, 2, 1, 2, 2, 0};
  void *code[6];
  interpret(0);
  for (int i = 0; i < 6; i++) code[i] = operations->base + operations->distances[program[i]];
  printf("%ld %d %d\n", interpret(code), calls_back(0), calls_back(sites[1]));
}
