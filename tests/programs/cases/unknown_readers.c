// Stripped and without unwind entries, main is no function to rbolt. It still copies one, and reads another.
//@ architecture: x86-64
//@ flags: -fno-asynchronous-unwind-tables
//@ code: O2 O0
//@ alone: copied bounds_in_use
//@ alone: inspected data_in_code
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#define HIDDEN __attribute__((visibility("hidden")))

__asm__(".text; .balign 16; .type copied, @function; copied: .cfi_startproc; lea 1000(%rdi), %eax; ret; .cfi_endproc\n"
        ".size copied, . - copied; copied_end: .balign 16\n"
        ".type inspected, @function; inspected: .cfi_startproc; mov $7, %eax; ret; .cfi_endproc\n"
        ".size inspected, . - inspected");
extern HIDDEN char copied[], copied_end[], inspected[];

int main(void) {
  void *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, copied, copied_end - copied);
  mprotect(page, 4096, PROT_READ | PROT_EXEC);
  printf("%d %d\n", ((int (*)(int))page)(1), inspected[1]);
}
