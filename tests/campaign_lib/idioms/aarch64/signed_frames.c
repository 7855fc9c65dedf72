// A signal's handler unwinds from traps, or from wherever a timer strikes, through frames that are signed only in part.
//@ choose TIMER: 0 | 1
//@ choose SHAPE: 0 | 1 | 2 | 3 | 4 | 5
//@ choose HOLDER: 6 | 15 | 16 | 17
//@ choose FRAME: 16 | 48 | 496
#include <signal.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unwind.h>
EXTERN word my_outer(word x, word which, volatile word *wanted);
static volatile word my_wanted, my_lost, my_frames;
static volatile word my_top;

// Goes up to the first frame of my_outer's caller.
static _Unwind_Reason_Code my_visit(struct _Unwind_Context *context, void *is_found) {
  *(int *)is_found = _Unwind_GetCFA(context) >= my_top;
  my_frames += !TIMER;
  return *(int *)is_found ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static void my_handle(int number, siginfo_t *information, void *context) {
  int is_found = 0;
  if (!TIMER) ((ucontext_t *)context)->uc_mcontext.pc += 4;
  else if (my_wanted) my_wanted--;
  else return;
  _Unwind_Backtrace(my_visit, &is_found);
  my_lost += !is_found;
}

static word my_run(word x) {
  static int calls;
  if (calls++ % 16) return x + 1;
  struct sigaction action = {.sa_sigaction = my_handle, .sa_flags = SA_SIGINFO | SA_RESTART}, old;
  struct itimerval often = {{0, 500}, {0, 500}}, never = {0};
  sigaction(TIMER ? SIGALRM : SIGTRAP, &action, &old);
  word top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  my_top = top;
  if (TIMER) setitimer(ITIMER_REAL, &often, 0);
  word result = my_outer(x, pick(x, 4), &my_wanted);
  setitimer(ITIMER_REAL, &never, 0);
  if (!TIMER) sigaction(SIGTRAP, &old, 0);
  return (TIMER ? x : result) + my_lost + my_frames;
}
//@ assembly
// docs/aarch64.md says that a backtrace from added code is wrong if a caller has its return address in x16 or x17.
#if TIMER && SHAPE == 2 && HOLDER >= 16
#undef HOLDER
#define HOLDER 14
#endif
#if TIMER
#define STOP
#else
#define STOP brk 1
#endif
#define SIGN_NOW hint 25; .cfi_negate_ra_state; STOP
#define OPEN stp x29, x30, [sp, -FRAME]!; .cfi_def_cfa_offset FRAME; .cfi_offset 29, -FRAME; .cfi_offset 30, 8 - FRAME; STOP
#define CLOSE ldp x29, x30, [sp], FRAME; .cfi_restore 29; .cfi_restore 30; .cfi_def_cfa_offset 0; STOP
#define AUTHENTICATE_NOW hint 29; .cfi_negate_ra_state; STOP

// With a timer, it asks for some strikes and spins until they have come.
FUNCTION(my_outer)
  PROLOGUE(16)
  mov x3, 6 * TIMER
  str x3, [x2]
1: bl my_inner
  add x1, x1, 1
  ldr x3, [x2]
  cbnz x3, 1b
  EPILOGUE(16)
  ret
END(my_outer)

FUNCTION(my_inner)
#if SHAPE == 0
  /* The frame is made on one path only. */
  BTI_C
  tbz x1, 0, 1f
  SIGN_NOW
  OPEN
  adr x16, my_leaf
  blr x16
  CLOSE
  AUTHENTICATE_NOW
1: STOP
  ret
#elif SHAPE == 1
  /* An epilogue stands in the middle, and the other path ends in a tail call. */
  SIGN_NOW
  OPEN
  tbnz x1, 0, 2f
1: .cfi_remember_state
  CLOSE
  AUTHENTICATE_NOW
  ret
  .cfi_restore_state
2: bl my_leaf
  STOP
  tbz x1, 1, 1b
  CLOSE
  AUTHENTICATE_NOW
  adr x17, my_leaf
  br x17
#elif SHAPE == 2
  /* The signed return address waits in a register that added code may want. */
  SIGN_NOW
  mov X(HOLDER), x30
  .cfi_register 30, HOLDER
  adr x4, my_leaf
  tbz x1, 0, 1f
  blr x4
1: STOP
  tbz x1, 1, 2f
  bl my_leaf
2: mov x30, X(HOLDER)
  .cfi_restore 30
  AUTHENTICATE_NOW
  ret
#elif SHAPE == 3 || SHAPE == 4
  /* The frame is found by a register that only the unwinder reads, or by an expression, as SVE's frames are. */
  SIGN_NOW
#if SHAPE == 3
  mov X(HOLDER), sp
  .cfi_def_cfa_register HOLDER
  sub sp, sp, 32
#else
  sub sp, sp, 32
  .cfi_escape 0x0f, 2, 0x8f, 32
#endif
  tbz x1, 0, 1f
  add x0, x0, 5
  STOP
1: tbz x1, 1, 2f
  STOP
  add x0, x0, x0, lsl 2
2: add sp, sp, 32
  .cfi_def_cfa sp, 0
  mov X(HOLDER), 0
  AUTHENTICATE_NOW
  ret
#else
  /* A table is read in a signed function without a frame, where no register is dead. */
  SIGN_NOW
  ADDRESS(x4, .Lmy_table)
  and x5, x1, 1
  cbnz x0, 3f
  ldr x4, [x2]
3: ldrb w5, [x4, x5]
  adr x4, 1f
  add x5, x4, w5, sxtb 2
  br x5
1: BTI_J
  AUTHENTICATE_NOW
  ret
  .cfi_negate_ra_state
2: BTI_J
  STOP
  add x0, x0, x0, lsl 1
  AUTHENTICATE_NOW
  b my_leaf
.section .rodata
.Lmy_table: .byte 0, (2b - 1b) / 4
.text
#endif
END(my_inner)

FUNCTION(my_leaf)
  SIGN_NOW
  tbz x0, 5, 1f
  eor x0, x0, x0, lsr 9
  STOP
1: orr x0, x0, 1
  AUTHENTICATE_NOW
  ret
END(my_leaf)
#undef STOP
#undef SIGN_NOW
#undef OPEN
#undef CLOSE
#undef AUTHENTICATE_NOW
