// Branches that BTI forbids, and return addresses that fail authentication, must go on trapping where they did.
//@ choose BREACH: 0 | 1 | 2 | 3
#include <setjmp.h>
#include <signal.h>
EXTERN word my_breach(word x, word now);
static sigjmp_buf my_place;
static void my_handle(int number) { siglongjmp(my_place, number); }

static word my_run(word x) {
  struct sigaction action = {.sa_handler = my_handle}, illegal, fault;
  sigaction(SIGILL, &action, &illegal);
  sigaction(SIGSEGV, &action, &fault);
  volatile word result = x + 1;
  if (!sigsetjmp(my_place, 1)) result = my_breach(x, pick(x, 2));
  sigaction(SIGILL, &illegal, 0);
  sigaction(SIGSEGV, &fault, 0);
  return result;
}
//@ assembly
FUNCTION(my_breach)
  hint 25
  .cfi_negate_ra_state
#if BREACH == 0
  eor x30, x30, x1, lsl 50
#endif
  hint 29
  .cfi_negate_ra_state
  cbnz x1, 1f
  ret
1:
#if BREACH == 0
  ret
#elif BREACH == 1
  /* A jump to a pad that is only for calls. */
  adr x2, my_for_calls
  br x2
#elif BREACH == 2
  adr x16, my_unmarked
  br x16
#else
  adr x2, 2f
  br x2
2: mvn x0, x0
  ret
#endif
END(my_breach)

FUNCTION(my_for_calls)
  hint 34
  neg x0, x0
  ret
END(my_for_calls)

FUNCTION(my_unmarked)
  add x0, x0, x0, lsl 2
  ret
END(my_unmarked)
