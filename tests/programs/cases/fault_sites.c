// A signal handler knows a load by its address, which the file gives in a way that looks like any other data.
//@ architecture: x86-64
//@ link: pie no-pie
//@ code: O2 O0
//@ each: -DIN_RODATA | -DIN_CODE_SECTION | -DBY_ONE_WORD | -DBY_UNALIGNED_WORD | -DBEFORE_TAIL_CALL | -DAT_ENTRY
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#if defined IN_RODATA || defined IN_CODE_SECTION
extern const int site[] __attribute__((visibility("hidden")));
#define SITE ((greg_t)site + site[0])
#else
extern const struct __attribute__((packed)) { greg_t word; } site __attribute__((visibility("hidden")));
#define SITE site.word
#endif

#if defined IN_RODATA
#define RECORD ".rodata; .balign 4; site: .long 1b - ., 2b - ."
#elif defined IN_CODE_SECTION
#define RECORD "sites, \"ax\"; .balign 4; site: .long 1b - ., 2b - ."
#elif defined AT_ENTRY
#define RECORD "sites, \"aw\"; .balign 8; site: .quad 1b, 3f; .section .text.fixup, \"ax\"; 3: jmp 2b"
#elif defined BY_UNALIGNED_WORD
#define RECORD ".data; .balign 8; .byte 7; site: .quad 1b"
#else
#define RECORD ".data; .balign 8; site: .quad 1b"
#endif

static int same(int x) { return x; }
int (*volatile next)(int) = same;
static volatile int fetches;

#ifdef AT_ENTRY
__asm__(".text; .type fetch, @function; fetch: .cfi_startproc; 1: movl (%rdi), %eax; 2: mov $-1, %eax; ret\n"
        ".cfi_endproc; .size fetch, . - fetch; .pushsection " RECORD "; .popsection");
__attribute__((visibility("hidden"))) int fetch(int *from);
#else
__attribute__((noinline, used)) int fetch(int *from) {
  int value = -1;
  fetches++;
  __asm__ volatile("1: movl (%%rdi), %%eax; 2: .pushsection " RECORD "; .popsection" : "+a"(value) : "D"(from));
#ifdef BEFORE_TAIL_CALL
  return next(value);
#endif
  return value;
}
#endif

static void step_over(int signal, siginfo_t *info, void *context) {
  greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  if (*pc != SITE) abort();
  *pc += 2;
}

int main(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = step_over, .sa_flags = SA_SIGINFO}, 0);
  printf("%d\n", fetch(0));
}
