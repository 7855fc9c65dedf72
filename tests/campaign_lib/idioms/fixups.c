// A table lists instructions that may fault, and where the signal's handler makes each go on.
//@ choose SECTION: __ex_table | my_fixups
//@ choose RELATIVE: 0 | 1
//@ choose APART_FIXUP: 0 | 1
#include <signal.h>
#include <ucontext.h>
#if RELATIVE
#define ENTRIES ".long 1b - ., 3b - .\n"
typedef int my_entry;
#else
#define ENTRIES ".quad 1b, 3b\n"
typedef long my_entry;
#endif
#ifdef __aarch64__
#define LOAD "ldr %0, [%1]"
#define SUBSTITUTE "mov %0, 77"
#define JUMP "b"
#define COUNTER pc
#else
#define LOAD "mov (%1), %0"
#define SUBSTITUTE "mov $77, %0"
#define JUMP "jmp"
#define COUNTER gregs[REG_RIP]
#endif
#if APART_FIXUP
#define FIXUP ".pushsection .text.fixup, \"ax\"\n3: " SUBSTITUTE "\n" JUMP " 2b\n.popsection\n"
#else
#define FIXUP JUMP " 4f\n3: " SUBSTITUTE "\n4:\n"
#endif
extern const my_entry my_start[] __asm__("__start_" TEXT(SECTION)), my_stop[] __asm__("__stop_" TEXT(SECTION));

static APART word my_load(const word *from, word x) {
  word value;
  STEP1(x);
  __asm__ volatile("1: " LOAD "\n2:\n" FIXUP ".pushsection " TEXT(SECTION) ", \"aw\"\n.balign 8\n" ENTRIES ".popsection"
                   : "=r"(value) : "r"(from) : "memory");
  return x + value;
}
#undef ENTRIES
#undef FIXUP
#undef LOAD
#undef SUBSTITUTE
#undef JUMP

static void my_handle(int number, siginfo_t *information, void *context) {
  long long *counter = (long long *)&((ucontext_t *)context)->uc_mcontext.COUNTER;
#undef COUNTER
  for (const my_entry *entry = my_start; entry < my_stop; entry += 2)
    if (*counter == RELATIVE * (long)entry + entry[0]) {
      *counter = RELATIVE * (long)(entry + 1) + entry[1];
      return;
    }
  _Exit(9);
}

static word my_run(word x) {
  struct sigaction action = {.sa_sigaction = my_handle, .sa_flags = SA_SIGINFO}, old;
  sigaction(SIGSEGV, &action, &old);
  x = my_load(pick(x, 4) == 3 ? 0 : &x, x);
  sigaction(SIGSEGV, &old, 0);
  return x;
}
