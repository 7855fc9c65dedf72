// Jump tables as no compiler writes them: registers double up, the table's address has another source on one path,
// and what the jump used stays live.
//@ language: c c++
//@ choose FORM: 0 | 0 | 1 | 1 | 2 | 3 | 4
//@ choose BYTES: 1 | 2 | 4
//@ choose SOURCE: 0 | 0 | 0 | 0 | 1 | 2 | 3 | 4 | 4 | 5 | 5 | 6 | 6
//@ choose BOUND: 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9
//@ choose VARIANT: 0 | 0 | 1 | 2
//@ choose LIVE: 0 | 0 | 1 | 2 | 3 | 4
//@ choose EXTEND: 0 | 1 | 2
//@ choose ORDER: 0 | 1 | 2 | 3
//@ choose PLACE: 0..11
//@ choose BETWEEN: | | | | | | nop | add x0, x0, 1 | hint 20 | tbz x0, 9, 9f; add x0, x0, 1; 9:
//@ choose TABLE: 8 | 16 | 19 | 30
//@ choose INDEX: 9 | 17 | 20
//@ choose ENTRY: OWN_ENTRY | TABLE | INDEX
//@ choose BASE: OWN_BASE | TABLE | INDEX
//@ choose TARGET: 12 | 12 | ENTRY | ENTRY | ENTRY | ENTRY | ENTRY | ENTRY | BASE | BASE | TABLE | INDEX
//@ choose OWN_ENTRY: 10 | 15 | 21
//@ choose OWN_BASE: 11 | 14 | 18
EXTERN word my_choose(word x, word index, word other);
static word my_run(word x) { return my_choose(x, pick(x, 4), pick(x >> 7, 2)); }
//@ assembly
// What an entry is: signed and scaled, as GCC has it; unsigned and scaled, as Clang has it; a distance from a label; a
// distance from its table; an address.
#if FORM == 4
#undef BYTES
#define BYTES 8
#elif FORM >= 2
#undef BYTES
#define BYTES 4
#endif
// The base is set after the load, before it, or at the function's start; or it is there but is not always the same.
#if FORM == 3
#undef BASE
#define BASE TABLE
#if ENTRY == TABLE
#undef ENTRY
#define ENTRY OWN_ENTRY
#endif
#elif ORDER != 0 || BASE == ENTRY
#undef BASE
#define BASE OWN_BASE
#endif
#if FORM == 4
#undef TARGET
#define TARGET ENTRY
#endif
#if FORM == 0
#define ORIGIN .Lmy_2
#else
#define ORIGIN .Lmy_0
#endif
#if EXTEND == 0
#define SCALED(shift) X(INDEX), lsl shift
#elif EXTEND == 1
#define SCALED(shift) W(INDEX), uxtw shift
#else
#define SCALED(shift) W(INDEX), sxtw shift
#endif

FUNCTION(my_choose)
  PROLOGUE(64)
  stp x19, x20, [sp, 16]
  str x21, [sp, 32]
.irp number, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 30
  add x\number, x0, \number
.endr
#if FORM < 3 && ORDER >= 2
  adr X(BASE), ORIGIN
#endif
#if FORM < 3 && ORDER == 3 && SOURCE == 0
  /* Each case has a twin at a fixed distance. */
  add X(BASE), X(BASE), x2, lsl 3
#endif
  ADDRESS(X(TABLE), .Lmy_first)
#if SOURCE == 1
  cbz x2, 1f
  ADDRESS(X(TABLE), .Lmy_second)
1:
#elif SOURCE == 2
  ADDRESS(x3, .Lmy_second)
  cmp x2, 0
  csel X(TABLE), x3, X(TABLE), ne
#elif SOURCE == 3
  str X(TABLE), [sp, 56]
  ADDRESS(x3, .Lmy_second)
  add X(TABLE), sp, 48
  str x3, [X(TABLE), x2, lsl 3]
  ldr X(TABLE), [sp, 56]
#elif SOURCE == 4
  str X(TABLE), [x29, 56]
  add x3, sp, 56
  bl my_change
  mov x30, x0
  ldr X(TABLE), [x29, 56]
#elif SOURCE == 5 && TABLE != 30
  bl my_change_register
  mov x30, x0
#elif SOURCE == 6
  cbz x2, 1f
  ADDRESS(x3, .Lmy_second)
  eor X(TABLE), x3, xzr, ror 1
1:
#endif
  mov X(INDEX), x1
#if EXTEND
  movk X(INDEX), 0x8123, lsl 48
#endif
#if BOUND == 1
  and W(INDEX), W(INDEX), 3
#elif BOUND == 2
  cmp W(INDEX), 3
  b.hi .Lmy_done
#elif BOUND == 3
  /* The comparison bounds only one of the two paths. */
  cmp W(INDEX), 1
  b.ls 2f
  add x0, x0, 1
2:
#elif BOUND == 4
  /* The branch tests a later comparison. */
  cmp W(INDEX), 1
  ccmp x2, 9, 0, ls
  b.hi .Lmy_done
#elif BOUND == 5 && EXTEND != 1
  /* The entries before the table are used too. */
  sub X(INDEX), X(INDEX), x2, lsl 1
#elif BOUND == 6
  /* The comparison is of an earlier value. */
  lsr w3, W(INDEX), 1
  cmp w3, 2
  b.hs .Lmy_done
  bfi x3, x2, 1, 1
  mov W(INDEX), w3
#elif BOUND == 7
  cmp W(INDEX), 4
  b.lo 2f
  b .Lmy_done
2:
#elif BOUND == 8
  /* A byte's range is far larger than the table. */
  strb W(INDEX), [sp, 40]
  ldrb W(INDEX), [sp, 40]
#elif BOUND == 9
  bfi W(INDEX), W(INDEX), 7, 25
  ubfx W(INDEX), W(INDEX), 7, 2
#endif
#if LIVE == 1
  cmp x0, x4, lsl 7
#endif
#if FORM < 3 && ORDER == 1
  adr X(BASE), ORIGIN
#endif
#if FORM == 0 && VARIANT && BYTES == 1
  ldrsb X(ENTRY), [X(TABLE), SCALED(0)]
#elif FORM == 0 && VARIANT && BYTES == 2
  ldrsh X(ENTRY), [X(TABLE), SCALED(1)]
#elif FORM == 0 && VARIANT
  ldrsw X(ENTRY), [X(TABLE), SCALED(2)]
#elif BYTES == 1
  ldrb W(ENTRY), [X(TABLE), SCALED(0)]
#elif BYTES == 2
  ldrh W(ENTRY), [X(TABLE), SCALED(1)]
#elif FORM < 2
  ldr W(ENTRY), [X(TABLE), SCALED(2)]
#elif FORM < 4
  ldrsw X(ENTRY), [X(TABLE), SCALED(2)]
#else
  ldr X(ENTRY), [X(TABLE), SCALED(3)]
#endif
#if FORM < 3 && ORDER == 0
  adr X(BASE), ORIGIN
#endif
#if FORM == 0 && VARIANT == 1
  add X(TARGET), X(BASE), X(ENTRY), lsl 2
#elif FORM == 1 && VARIANT == 1
  add X(TARGET), X(BASE), W(ENTRY), sxtw 2
#elif FORM == 1 && VARIANT == 2
  add X(TARGET), X(BASE), W(ENTRY), uxtb 2
#elif FORM == 2 && VARIANT == 1
  add X(TARGET), X(BASE), X(ENTRY), lsr 1
#elif FORM == 2 && VARIANT == 2
  sub X(TARGET), X(BASE), X(ENTRY)
#elif FORM == 0 && BYTES == 1
  add X(TARGET), X(BASE), W(ENTRY), sxtb 2
#elif FORM == 0 && BYTES == 2
  add X(TARGET), X(BASE), W(ENTRY), sxth 2
#elif FORM == 0
  add X(TARGET), X(BASE), W(ENTRY), sxtw 2
#elif FORM == 1
  add X(TARGET), X(BASE), X(ENTRY), lsl 2
#elif FORM < 4 && LIVE % 2
  add X(TARGET), X(ENTRY), X(BASE)
#elif FORM < 4
  add X(TARGET), X(BASE), X(ENTRY)
#endif
  BETWEEN
  br X(TARGET)
.irp number, 0, 1, 2, 3
.Lmy_\number:
#if FORM < 3 && ORDER == 3 && SOURCE == 0
  hint 36
  eor x0, x0, 0xff0
#endif
  BTI_J
#if LIVE == 1
  cinc x0, x0, lt
  adc x0, x0, xzr
#elif LIVE == 2
  adr x3, .Lmy_\number
  sub x3, X(TARGET), x3
  add x0, x0, x3
#elif LIVE == 3 && FORM < 3 && BASE != TARGET
  adr x3, ORIGIN
  cmp x3, X(BASE)
  cinc x0, x0, eq
#elif LIVE == 4 && TABLE != TARGET && TABLE != ENTRY && (TABLE != BASE || FORM > 2)
  ldr w3, [X(TABLE), -20]
  add x0, x0, x3
#endif
  mov x3, 3 + 2 * \number
  mul x0, x0, x3
  b .Lmy_sum
.endr
.Lmy_sum:
  /* Every register counts but those with an address. So does the entry, in some variants. */
.irp number, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 30
.if \number != TARGET && \number != BASE && \number != TABLE && (\number != ENTRY || (FORM != 3 && LIVE == 0))
  eor x0, x\number, x0, ror 5
.endif
.endr
.Lmy_done:
  ldp x19, x20, [sp, 16]
  ldr x21, [sp, 32]
  EPILOGUE(64)
  ret
END(my_choose)

#if SOURCE == 4
FUNCTION(my_change)
  cbz x2, 1f
  str x0, [sp, -16]!
  .cfi_def_cfa_offset 16
  ADDRESS(x0, .Lmy_second)
  str x0, [x3]
  ldr x0, [sp], 16
  .cfi_def_cfa_offset 0
1: ret
END(my_change)
#elif SOURCE == 5
FUNCTION(my_change_register)
  cbz x2, 1f
  ADDRESS(X(TABLE), .Lmy_second)
1: ret
END(my_change_register)
#endif

.macro my_entries table, cases:vararg
.irp number, \cases
#if BYTES == 1
  .byte (.Lmy_\number - ORIGIN) / 4
#elif BYTES == 2
  .short (.Lmy_\number - ORIGIN) / 4
#elif FORM < 2
  .long (.Lmy_\number - ORIGIN) / 4
#elif FORM == 2 && VARIANT == 1
  .long (.Lmy_\number - ORIGIN) * 2
#elif FORM == 2 && VARIANT == 2
  .long ORIGIN - .Lmy_\number
#elif FORM == 2
  .long .Lmy_\number - ORIGIN
#elif FORM == 3
  .long .Lmy_\number - \table
#else
  .quad .Lmy_\number
#endif
.endr
.endm
.macro my_table table, mark, cases:vararg
  .balign 8
  .long 0, \mark
  .fill 16 - 2 * BYTES, 1, 0
  my_entries \table, 3, 1
\table:
  my_entries \table, \cases
.endm
#if FORM == 4 && defined __PIC__
.section .data.rel.ro, "aw"
#elif PLACE == 0
.data
#elif PLACE > 1
.section .rodata
#endif
my_table .Lmy_first, 17, 0, 1, 2, 3
my_table .Lmy_second, 19, 2, 3, 1, 0
#undef ORIGIN
#undef SCALED
