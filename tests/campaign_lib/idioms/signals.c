// Handlers, on the stack or on one of their own, that return past a trap or leave by a jump.
//@ choose CAUSE: 0 | 1 | 2
//@ choose STACK: 0 | SA_ONSTACK
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>
#ifdef __aarch64__
#define FAULT SIGILL
#else
#define FAULT SIGFPE
#endif
static sigjmp_buf my_place;
static volatile word my_handled;

static void my_handle(int number, siginfo_t *information, void *context) {
  my_handled += number;
  if (number == FAULT) siglongjmp(my_place, 1);
  mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#ifdef __aarch64__
  if (number == SIGTRAP) machine->regs[0] += 3, machine->pc += 4;
#else
  if (number == SIGTRAP) machine->gregs[REG_RAX] += 3;
#endif
}

static APART word my_interrupted(word x) {
  volatile word kept[4] = {x, x + 1, x + 2, x + 3};
  if (pick(x, 4) == 1) {
#if CAUSE == 0
    raise(SIGUSR2);
#elif CAUSE == 1 && defined __aarch64__
    __asm__ volatile("cmp xzr, xzr\nmov x0, %0\nbrk 7\nadc %0, x0, xzr" : "+r"(x) :: "x0", "cc", "memory");
#elif defined __aarch64__
    __asm__ volatile("tbnz %0, 5, 1f\nudf 1\n1:" :: "r"(x) : "memory");
#elif CAUSE == 1
    __asm__ volatile("stc\nint3\nadc $0, %0" : "+a"(x) :: "cc", "memory");
#else
    word high = 0;
    __asm__ volatile("div %2" : "+a"(x), "+d"(high) : "r"(x & 32) : "cc", "memory");
#endif
  }
  STEP1(x);
  return x + kept[x & 3];
}

static word my_run(word x) {
  static char room[1 << 17];
  static int ready;
  if (!ready++) {
    stack_t stack = {.ss_sp = room, .ss_size = sizeof room};
    struct sigaction action = {.sa_sigaction = my_handle, .sa_flags = SA_SIGINFO | STACK};
    if (STACK) sigaltstack(&stack, 0);
    sigaction(CAUSE == 0 ? SIGUSR2 : CAUSE == 1 ? SIGTRAP : FAULT, &action, 0);
  }
  if (sigsetjmp(my_place, 1)) return x + my_handled;
  return my_interrupted(x) + my_handled;
}
#undef FAULT
