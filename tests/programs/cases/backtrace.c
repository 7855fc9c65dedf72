// The unwinder finds every caller from each instruction of the new code, by single steps.
//@ architecture: x86-64
//@ flags: -fno-optimize-sibling-calls
//@ code: O2 Os no-plt cet relr crel
//@ stays: stepped realigned
#include <signal.h>
#include <stdio.h>
#include <unwind.h>
#define KEEP __attribute__((noinline, used))

static void *wanted;
static volatile int steps, lost, found;

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *unused) {
  found |= (void *)_Unwind_GetIP(context) == wanted;
  return _URC_NO_REASON;
}

static void on_step(int signal) {
  found = 0;
  _Unwind_Backtrace(visit, 0);
  steps++;
  lost += !found;
}

// Its frame is found by an expression.
static KEEP int realigned(int n) {
  _Alignas(64) volatile char fixed[64];
  volatile char varying[n + 1];
  fixed[n] = varying[n] = n;
  return n > 2 ? fixed[n] : varying[n] + 1;
}

// Early returns make the compiler remember and restore rows.
static KEEP int stepped(int n) {
  if (n < 2)
    return realigned(n);
  int first = stepped(n - 1);
  if (first == 7)
    return 1;
  return n & 1 ? first + stepped(n - 2) : first * realigned(n);
}

static KEEP void trace(int is_on) {
  __asm__ volatile("pushf; .cfi_adjust_cfa_offset 8; andw $~0x100, (%%rsp); orw %w0, (%%rsp);"
                   "popf; .cfi_adjust_cfa_offset -8" ::"r"(is_on << 8) : "cc", "memory");
}

static KEEP int traced(int n) {
  wanted = __builtin_return_address(0);
  trace(1);
  int result = stepped(n);
  trace(0);
  return result;
}

int main(int argc, char **argv) {
  signal(SIGTRAP, on_step);
  printf("%d\n", traced(4 + argc));
  printf("lost %d\n", lost);
  return steps < 50;
}
