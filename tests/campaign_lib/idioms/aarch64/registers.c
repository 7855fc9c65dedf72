// Written code that passes values where the ABI has none: in any register, in x30 and in the flags.
//@ language: c c++
//@ choose TRANSFER: 0 | 1 | 1 | 2 | 3 | 4 | 5
//@ choose POINTER: 3 | 15 | 16 | 17 | 30
//@ choose INSIDE: 0 | 1 | 2 | 3 | 4
//@ choose PASSED_IN: 2 | 9 | 15 | 16 | 17 | 18
//@ choose EARLY: 0 | 1
EXTERN word my_caller(word x, word which), my_leaf(word x);
static word my_run(word x) { return my_caller(x, pick(x, 2)) + my_leaf(x); }
//@ assembly
// Only a jump through x16 or x17 may land on a function's entry.
#if TRANSFER == 2 && POINTER != 16
#undef POINTER
#define POINTER 17
#endif
#if PASSED_IN == POINTER
#undef PASSED_IN
#define PASSED_IN 4
#endif
.macro my_callee name, shift
FUNCTION(\name)
#if INSIDE == 4
  PROLOGUE(16)
#else
  BTI_C
#endif
#if INSIDE == 1
  b.cc 1f
  add x0, x0, X(PASSED_IN)
1:
#elif INSIDE == 2
  /* It overwrites the register on one path only. */
  tbz x0, \shift, 1f
  mov X(PASSED_IN), x0
1:
#elif INSIDE == 3
  /* It returns through another register. */
  mov x1, x30
  .cfi_register 30, 1
  bl my_nothing
  add x0, x0, \shift
  ret x1
#elif INSIDE == 4
  bl my_nothing
  EPILOGUE(16)
#endif
  adc x0, x0, X(PASSED_IN)
  cmp x0, x0, lsl \shift
  ret
END(\name)
.endm
my_callee my_a, 3
my_callee my_b, 5

FUNCTION(my_nothing)
  ret
END(my_nothing)

FUNCTION(my_tail)
#if TRANSFER == 2
  br X(POINTER)
#elif TRANSFER == 3
  b.vs my_a
  cbz x1, my_b
  b my_a
#else
  tbz x1, 0, 1f
  b my_a
1: b my_b
#endif
END(my_tail)

FUNCTION(my_caller)
  PROLOGUE(16)
.irp number, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18
  add x\number, x0, \number
.endr
  fmov d0, x0
  fmov d31, x2
  ADDRESS(X(POINTER), my_callees)
  ldr X(POINTER), [X(POINTER), x1, lsl 3]
  cmp x0, x0, lsl 11
#if EARLY
  b.mi 1f
  add x0, x0, 1
1:
#endif
#if TRANSFER == 0
  bl my_b
#elif TRANSFER == 1 || TRANSFER == 5
  blr X(POINTER)
#else
  bl my_tail
#endif
#if TRANSFER == 5 && POINTER != 30
  /* The pointer is still there. */
  blr X(POINTER)
#endif
  b.cc 2f
  adc x0, x0, x0
2:
.irp number, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18
.if \number != POINTER
  eor x0, x\number, x0, ror 5
.endif
.endr
  add d0, d0, d31
  fmov x1, d0
  add x0, x0, x1
  EPILOGUE(16)
  ret
END(my_caller)

// The return address waits in a vector register, while x30 counts.
FUNCTION(my_leaf)
  BTI_C
  fmov d1, x30
  .cfi_register 30, 65
  and x30, x0, 7
1: tbz x30, 0, 2f
  add x0, x0, x30, lsl 9
2: subs x30, x30, 1
  b.gt 1b
  fmov x30, d1
  .cfi_restore 30
  ret
END(my_leaf)

.data
.balign 8
my_callees: .quad my_a, my_b
