// Conditional branches of every kind near the end of their reach, which a new order of blocks will exceed.
//@ language: c c++
//@ choose BLOCKS: 3 | 30 | 126 | 300
//@ choose KIND: 0 | 0 | 1 | 2 | 3 | 4
//@ choose LEAVE: tbz x0, 63, | tbnz w0, 0, | cbnz w1, | b.mi | b.al | b.nv | cbz xzr, | tbnz xzr, 40,
//@ choose BIT: 0..63
EXTERN word my_long(word x, word which);
static word my_run(word x) { return x % 4 ? x + 1 : my_long(x, pick(x, 4)); }
//@ assembly
FUNCTION(my_long)
  BTI_C
  mov x2, 2
.Lmy_again:
#if BLOCKS < 127
  tbnz x1, 1, .Lmy_last
#else
  cbnz x1, .Lmy_last
#endif
.rept BLOCKS
#if KIND == 0
  tbz x0, BIT, 1f
#elif KIND == 1
  tbnz w1, 0, 1f
#elif KIND == 2
  and x16, x0, 6
  cbz x16, 1f
#elif KIND == 3
  cmp x0, x0, lsl 3
  b.lt 1f
#elif BLOCKS < 127
  tst x0, 0x3f0
  cset w17, eq
  tbnz w17, 0, .Lmy_last
#endif
#if KIND == 4
  .rept 59
#else
  .rept 60
#endif
  add x0, x0, 7
  .endr
1:
  eor x0, x0, x0, ror 13
  ror x0, x0, 1
.endr
.Lmy_last:
  sub x2, x2, 1
#if BLOCKS < 127
  tbnz x2, 0, .Lmy_again
#else
  cbnz x2, .Lmy_again
#endif
  cmp x0, 0
  LEAVE my_tail
  ret
END(my_long)

.type my_tail, STT_FUNC
my_tail:
  .cfi_startproc
  cneg x0, x0, mi
  add x0, x0, 11
  ret
END(my_tail)
