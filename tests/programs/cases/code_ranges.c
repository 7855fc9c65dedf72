// Programs copy code between two labels, and ask whether a return address lies in a section.
//@ architecture: x86-64
//@ code: O2 O0 cet relr
//@ alone: stub bounds_in_use
//@ alone: in_section bounds_in_use
//@ alone: also_in_section bounds_in_use
//@ moved: main
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#define HIDDEN __attribute__((visibility("hidden")))

__asm__(".text; .balign 16; .type stub, @function; stub: .cfi_startproc; lea 1000(%rdi), %eax; ret; .cfi_endproc\n"
        ".size stub, . - stub; stub_end: .balign 16");
extern HIDDEN char stub[], stub_end[], __start_allocator[], __stop_allocator[];

static __attribute__((noinline)) int is_from_allocator(void) {
  char *caller = __builtin_return_address(0);
  return __start_allocator <= caller && caller < __stop_allocator;
}

__attribute__((noinline, section("allocator"))) int in_section(void) { return is_from_allocator() + 10; }
__attribute__((noinline, section("allocator"))) int also_in_section(void) { return is_from_allocator() + 20; }

int main(void) {
  void *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, stub, stub_end - stub);
  mprotect(page, 4096, PROT_READ | PROT_EXEC);
  printf("%d %d %d\n", ((int (*)(int))page)(1), in_section(), also_in_section());
}
