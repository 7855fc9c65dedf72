// A library reaches its own labels and functions through the loader, and keeps tags in the functions' addresses.
//@ architecture: x86-64
//@ library: -Wl,--emit-relocs
//@ link: pie no-pie
//@ code: O2 O0
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#ifdef LIBRARY
#define ALIGNED(n) __attribute__((aligned(16))) int times_##n(int x) { return x * n + n; }
ALIGNED(2) ALIGNED(3) ALIGNED(5) ALIGNED(7)
int (*table[])(int) = {times_2, times_3, times_5, times_7};
extern char fetch_fault[], fetch_resume[];

__attribute__((noinline)) int fetch(int *from, int value) {
  __asm__ volatile("nop; .globl fetch_fault, fetch_resume; fetch_fault: movl (%1), %0; fetch_resume:"
                   : "+r"(value) : "r"(from));
  return value;
}

static void step_over(int signal, siginfo_t *info, void *context) {
  greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  if (*pc != (greg_t)fetch_fault) abort();
  *pc = (greg_t)fetch_resume;
}

void run(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = step_over, .sa_flags = SA_SIGINFO}, 0);
  printf("%d\n", fetch(0, -1));
  for (volatile int i = 0; i < 4; i++) {
    volatile uintptr_t tagged = (uintptr_t)table[i] | i;
    printf("%d %d\n", (int)(tagged & 15), ((int (*)(int))(tagged & -16))(1));
  }
}
#else
void run(void);
int main(void) { run(); }
#endif
