// A table of labels that the loader protects is changed all the same, and a record gives a function and an offset to patch.
//@ architecture: x86-64
//@ link: pie
//@ compiler: clang
//@ code: O2
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#define PAGE(address) (void *)((uintptr_t)(address) & -4096)

__attribute__((noinline)) long run(const volatile unsigned char *code, int is_traced) {
  static void *handlers[] __attribute__((section(".data.rel.ro"))) = {&&add, &&twice, &&halt};
  long value = 0;
  if (is_traced) {
    mprotect(PAGE(handlers), 4096, PROT_READ | PROT_WRITE);
    handlers[0] = &&traced;
  }
  goto *handlers[*code++];
traced:
  value += 1000;
add:
  value++;
  goto *handlers[*code++];
twice:
  value *= 2;
  goto *handlers[*code++];
halt:
  return value;
}

__asm__(".text; .type limit, @function; limit: .cfi_startproc; mov %edi, %eax; add %eax, %eax; add %eax, %eax\n"
        "add $0x11111111, %eax; 1: ret; .cfi_endproc; .size limit, . - limit\n"
        ".section constants, \"awR\"; .balign 8; .quad limit, 1b - 4 - limit; .text");
extern struct site { char *function; long offset; } __start_constants[], __stop_constants[];
__attribute__((visibility("hidden"))) int limit(int);

int main(void) {
  static volatile unsigned char code[] = {0, 1, 0, 2};
  printf("%ld %d\n", run(code, 0), limit(1));
  for (struct site *volatile site = __start_constants; site < __stop_constants; site++) {
    char *place = site->function + site->offset;
    mprotect(PAGE(place), place + 4 - (char *)PAGE(place), PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(place, &(int){100}, 4);
  }
  printf("%ld %d\n", run(code, 1), limit(1));
}
