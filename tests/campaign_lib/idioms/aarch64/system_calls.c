// Written code starts a child by its own system call, and both go on with every register and the flags live.
//@ language: c c++
//@ choose ELSEWHERE: 0 | 1
//@ choose SHARING: 0 | 0x4100
#include <sys/wait.h>
#include <unistd.h>
EXTERN word my_clone(word x, long *child);

static word my_run(word x) {
  static int calls;
  if (calls++ % 50) return x + 1;
  long child;
  int status;
  x = my_clone(x, &child);
  if (!child) _exit(seldom(x) & 127);
  if (waitpid(child, &status, 0) != child) abort();
  return x + status;
}
//@ assembly
#define CLONE 220
#define EXIT 93
#define CHILD_SIGNAL 17
FUNCTION(my_clone)
  BTI_C
.irp number, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 17
  add x\number, x0, \number
.endr
  mov x18, x1
  mov x8, CLONE
#if ELSEWHERE
  /* The call's number is set in another block. */
  tbz x0, 6, 1f
  add x5, x5, x6
1:
#endif
  cmp x5, x5, lsl 7
  mov x0, CHILD_SIGNAL + SHARING
  mov x1, 0
  svc 0
  mov x1, x0
  cbz x0, 2f
  add x16, x16, x17
2: adc x0, xzr, xzr
.irp number, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17
  eor x0, x\number, x0, ror 5
.endr
#if SHARING
  /* A child that has its parent's stack, as after vfork, must not return. */
  cbnz x1, 3f
  mov x8, EXIT
  svc 0
3:
#endif
  str x1, [x18]
  ret
END(my_clone)
#undef CLONE
#undef EXIT
#undef CHILD_SIGNAL
