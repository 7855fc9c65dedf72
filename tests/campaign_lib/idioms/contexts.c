// A coroutine on a stack of its own, by ucontext or by a written switch that stores a label.
//@ language: c c++
//@ choose WRITTEN_SWITCH: 0 | 1 | 2
#include <ucontext.h>
static char my_stack[1 << 16] __attribute__((aligned(16)));
static volatile word my_value;
#if WRITTEN_SWITCH
static struct my_context { void *stack; void (*resume)(void); } my_outer, my_inner;
EXTERN void my_switch(struct my_context *from, struct my_context *to);
#else
static ucontext_t my_outer, my_inner;
#define my_switch swapcontext
#endif

static void my_produce(void) {
  for (word x = 1;; my_switch(&my_inner, &my_outer)) {
    switch (pick(my_value, 5)) {
    case 0: STEP1(x); break;
    case 1: STEP2(x); my_switch(&my_inner, &my_outer);
    case 2: STEP3(x); break;
    case 3: STEP4(x); break;
    case 4: x = seldom(x);
    }
    my_value += x;
  }
}

static word my_run(word x) {
  static int ready;
  if (!ready++) {
#if WRITTEN_SWITCH
    my_inner.stack = my_stack + sizeof my_stack - 16 - PUSHED_BY_CALL, my_inner.resume = my_produce;
#else
    getcontext(&my_inner);
    my_inner.uc_stack.ss_sp = my_stack, my_inner.uc_stack.ss_size = sizeof my_stack;
    makecontext(&my_inner, my_produce, 0);
#endif
  }
  my_value = x;
  my_switch(&my_outer, &my_inner);
  return my_value;
}
//@ assembly
#ifdef __aarch64__
FUNCTION(my_switch)
  BTI_C
  sub sp, sp, 160
  .cfi_adjust_cfa_offset 160
.irp number, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
  str x\number, [sp, 8 * (\number - 19)]
.endr
  adr x16, 1f
  mov x2, sp
  stp x2, x16, [x0]
  ldp x2, x16, [x1]
  mov sp, x2
#if WRITTEN_SWITCH == 1
  br x16
#else
  ret x16
#endif
1:
  BTI_J
.irp number, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
  ldr x\number, [sp, 8 * (\number - 19)]
.endr
  add sp, sp, 160
  .cfi_adjust_cfa_offset -160
  ret
END(my_switch)
#else
FUNCTION(my_switch)
.irp register, rbx, rbp, r12, r13, r14, r15
  push %\register
  .cfi_adjust_cfa_offset 8
.endr
  lea 1f(%rip), %rax
  mov %rsp, (%rdi)
  mov %rax, 8(%rdi)
  mov (%rsi), %rsp
#if WRITTEN_SWITCH == 1
  jmp *8(%rsi)
#else
  push 8(%rsi)
  ret
#endif
1:
.irp register, r15, r14, r13, r12, rbp, rbx
  pop %\register
  .cfi_adjust_cfa_offset -8
.endr
  ret
END(my_switch)
#endif
