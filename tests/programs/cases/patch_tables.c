// A program switches branches on by writing over the places that a table lists, in any form and any section.
//@ architecture: x86-64
//@ link: pie no-pie static
//@ linker: bfd lld mold
//@ code: O2 O0 cet
//@ each: -DFORM=1 | -DFORM=2 | -DFORM=3 | -DFORM=4
//@ alone: feature listed_by_address
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#if FORM == 1
#define TABLE(site, target) ".pushsection keys, \"aw\"; .balign 4; table: .long " site " - ., " target " - .; .popsection"
typedef int32_t field;
#elif FORM == 2
#define TABLE(site, target) ".pushsection keys, \"aw\"; .balign 8; table: .quad " site " - ., " target " - .; .popsection"
typedef int64_t field;
#elif FORM == 3
#define TABLE(site, target) ".pushsection .rodata; .balign 4; table: .long " site " - ., " target " - .; .popsection"
typedef int32_t field;
#else
#define TABLE(site, target) ".pushsection keys, \"aw\"; .balign 8; table: .quad " site ", " target "; .popsection"
typedef int64_t field;
#endif
extern __attribute__((visibility("hidden"))) field table[2];

// The site ends where padding would.
__attribute__((noinline, used)) int feature(void) {
  __asm__ goto(".balign 8; cld; cld; cld; 1: .byte 0x0f, 0x1f, 0x44, 0, 0\n" TABLE("1b", "%l0")::::on);
  return 0;
on:
  return 1;
}

static char *listed(int index) { return (char *)((FORM == 4 ? 0 : (uintptr_t)&table[index]) + table[index]); }

int main(void) {
  int (*volatile call)(void) = feature;
  int before = call();
  char *site = listed(0);
  int32_t distance = listed(1) - site - 5;
  mprotect((void *)((uintptr_t)site & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
  site[0] = 0xe9;
  memcpy(site + 1, &distance, 4);
  printf("%d %d\n", before, call());
}
