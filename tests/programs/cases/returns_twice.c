// setjmp, vfork, contexts and GCC's own longjmp all resume at addresses that the code saved.
//@ stays: jumps forks
#include <setjmp.h>
#include <stdio.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#define KEEP __attribute__((noinline, used))

#if defined __clang__ && defined __aarch64__
#define __builtin_setjmp(unused) setjmp(buffer)
#define __builtin_longjmp(unused, value) longjmp(buffer, value)
#endif

static jmp_buf buffer;
static void *small_buffer[5];
static ucontext_t outer, inner;

KEEP void leave(int value) { longjmp(buffer, value); }
KEEP void builtin_leave(void) { __builtin_longjmp(small_buffer, 1); }

KEEP int jumps(void) {
  volatile int rounds = 0;
  if (setjmp(buffer) < 3)
    leave(++rounds);
  return rounds;
}

KEEP int builtin_jumps(void) {
  if (__builtin_setjmp(small_buffer))
    return 5;
  builtin_leave();
  return 6;
}

KEEP int forks(void) {
  int status;
  if (vfork() == 0)
    _exit(9);
  wait(&status);
  return WEXITSTATUS(status);
}

static void coroutine(void) {
  for (int i = 0; i < 2; i++) {
    printf("inner %d\n", i);
    swapcontext(&inner, &outer);
  }
}

int main(void) {
  static char stack[1 << 16];
  printf("%d %d %d\n", jumps(), builtin_jumps(), forks());
  getcontext(&inner);
  inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  inner.uc_link = &outer;
  makecontext(&inner, coroutine, 0);
  for (int i = 0; i < 3; i++)
    swapcontext(&outer, &inner);
}
