// musl and Android return from signal handlers through code with no unwind entry, which libgcc knows by its bytes.
//@ architecture: x86-64
//@ link: pie no-pie static
//@ code: O2 O0
//@ alone: [!stripped] restore data_in_code
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

__asm__(".text; nop; .type restore, @function; restore: mov $15, %rax; syscall; .size restore, . - restore");
__attribute__((visibility("hidden"))) void restore(void);

static void *wanted;
static volatile int found;

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *unused) {
  found |= (void *)_Unwind_GetIP(context) == wanted;
  return _URC_NO_REASON;
}

static void handler(int signal) { _Unwind_Backtrace(visit, 0); }

int main(void) {
  struct { void (*handler)(int); long flags; void (*restorer)(void); long mask; } action = {handler, 0x04000000, restore};
  syscall(SYS_rt_sigaction, SIGUSR1, &action, 0, 8);
  wanted = __builtin_return_address(0);
  raise(SIGUSR1);
  return !found;
}
