// A label is compared with a return address, bounds one, or takes the place of one; or a call gives the current address.
//@ language: c c++
//@ choose USE: 0 | 1 | 2 | 3 | 4 | 5 | 6
//@ choose CALL: bl my_callee | blr x2
//@ choose TAKEN: 0 | 1 | 2
EXTERN word my_caller(word x, word which);
static word my_run(word x) { return my_caller(x, pick(x, 2)); }
//@ assembly
FUNCTION(my_callee)
  BTI_C
  add x0, x0, x0, lsl 1
#if USE == 0
  cmp x30, x3
  cinv x0, x0, eq
#elif USE == 1
  mov x4, x30
#elif USE == 2
  cmp x30, x3
  ccmp x30, x4, 2, hs
  cinv x0, x0, ls
#elif USE == 3
  mov x30, x3
#endif
  ret
END(my_callee)

FUNCTION(my_caller)
  PROLOGUE(16)
  adr x2, my_callee
#if TAKEN == 0
  adr x3, .Lmy_after
#elif TAKEN == 1
  ADDRESS(x3, .Lmy_after)
#else
  adrp x3, my_label
  ldr x3, [x3, :lo12:my_label]
#endif
#if USE == 2
  adr x4, .Lmy_end
#endif
  cbnz x1, .Lmy_other
#if USE == 4
  mov x30, x3
  b my_callee
#elif USE == 5
  ret x3
#elif USE == 6
  bl 1f
1: adr x4, 1b
  sub x4, x30, x4
  add x0, x0, x4
#else
  CALL
#endif
.Lmy_after:
  add x0, x0, 3
  tbz x0, 3, .Lmy_end
#if USE == 0 || USE == 2
  CALL
#endif
.Lmy_end:
#if USE == 1
  cmp x3, x4
  cinv x0, x0, eq
#endif
  .cfi_remember_state
  EPILOGUE(16)
  ret
  .cfi_restore_state
.Lmy_other:
  CALL
  eor x0, x0, 0x70
  b .Lmy_end
END(my_caller)

#if TAKEN == 2
.data
.balign 8
my_label: .quad .Lmy_after
#endif
