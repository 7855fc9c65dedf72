// Each instruction is the last to read a register, in a way that is easy to miss, and starts a block. Code that is
// added there must not take the register for dead.
//@ language: c c++
//@ choose REGISTER: 2 | 8 | 14 | 16
#include <sys/auxv.h>
EXTERN word my_base(word x, word *room), my_extended(word x, word *room);
static word my_run(word x) {
  word room[16] __attribute__((aligned(64))) = {x, ~x, x >> 3, x * 5};
  x = my_base(x, room);
  // QEMU's processors have both SVE and the atomics of Armv8.1, or neither.
  if (getauxval(AT_HWCAP) & HWCAP_SVE) x = my_extended(x, room);
  for (int i = 0; i < 16; i++) x = x * 3 + room[i];
  return x;
}
//@ assembly
#define R X(REGISTER)
#define S W(REGISTER)
#if REGISTER == 2
#define NEXT 3
#elif REGISTER == 8
#define NEXT 9
#elif REGISTER == 14
#define NEXT 15
#else
#define NEXT 17
#endif
// The value is in R, and a smaller one in the next register. Both are dead after the instruction's result is taken.
.macro my_try instruction, result=R
  ror x0, x0, 7
  add R, x0, 1
  and X(NEXT), x0, 8
  cmp x0, R, lsl 9
  tbz x0, 3, 1f
  \instruction
  add x0, x0, \result
  mov R, 0
  mov X(NEXT), 0
  b 2f
1: \instruction
  sub x0, x0, \result
  mov R, 1
  mov X(NEXT), 1
2: eor x0, x0, x0, lsr 29
.endm
#define TRY(...) my_try QUOTED(__VA_ARGS__)
#define TRY_INTO(result, ...) my_try QUOTED(__VA_ARGS__), result
#define QUOTED(...) #__VA_ARGS__

FUNCTION(my_base)
  BTI_C
  movi v0.2d, 0
  TRY(movk R, 7, lsl 16)
  TRY(bfi R, x0, 8, 8)
  TRY(bfxil S, w0, 3, 9)
  TRY(extr R, x0, R, 13)
  TRY(madd R, x0, x0, R)
  TRY(umsubl R, w0, w0, R)
  TRY(csinv R, x0, R, lt)
  TRY_INTO(x4, ccmp x0, R, 5, ne; cset x4, lt)
  TRY_INTO(x4, ldr x4, [x1, X(NEXT)])
  TRY_INTO(x4, ldr d1, [x1, X(NEXT)]; fmov x4, d1)
  TRY_INTO(x4, stp x0, R, [x1, 32]; ldr x4, [x1, 40])
  TRY_INTO(x4, stnp x0, R, [x1, 48]; ldr x4, [x1, 56])
  TRY_INTO(x4, stlr R, [x1]; ldar x4, [x1])
  TRY_INTO(x4, sttr R, [x1]; ldtr x4, [x1])
  TRY_INTO(x4, mov x4, x1; ld1 {v1.8b}, [x4], X(NEXT); sub x4, x4, x1)
  TRY_INTO(x4, mov x4, x1; ld1r {v1.2s}, [x4], X(NEXT); sub x4, x4, x1)
  TRY_INTO(x4, mov v0.d[1], R; mov x4, v0.d[1])
  TRY_INTO(x4, fmov v0.d[1], R; fmov x4, v0.d[1])
  TRY_INTO(x4, dup v1.4h, S; fmov x4, d1)
  TRY_INTO(x4, ucvtf d1, R, 7; fmov x4, d1)
  TRY_INTO(x4, scvtf s1, S; fmov w4, s1)
  TRY_INTO(x4, lsl X(NEXT), X(NEXT), 26; msr nzcv, X(NEXT); cset x4, cs)
  TRY_INTO(x4, mov x5, sp; add x4, sp, X(NEXT), uxtx 1; sub x4, x4, x5)
  ret
END(my_base)

.arch_extension sve
.arch_extension lse
.arch_extension crc
FUNCTION(my_extended)
  BTI_C
  ptrue p0.d, vl2
  pfalse p1.b
  TRY(cas R, x0, [x1])
  TRY(ldadd R, R, [x1])
  TRY(swp R, R, [x1])
  TRY_INTO(x4, stumax R, [x1]; ldr x4, [x1])
  TRY_INTO(X(NEXT), ldp x4, x5, [x1]; casp x4, x5, R, X(NEXT), [x1]; ldr X(NEXT), [x1, 8])
  TRY(crc32cx S, w0, R)
  TRY(incd R)
  TRY(uqdecw S)
  TRY(incp R, p0.d)
  TRY(addvl R, R, 1)
  TRY(clasta R, p1, R, z0.d)
  TRY_INTO(x4, whilelo p2.b, xzr, X(NEXT); cset x4, mi)
  TRY_INTO(x4, index z1.d, R, 1; lastb x4, p0, z1.d)
  TRY_INTO(x4, insr z1.d, R; fmov x4, d1)
  TRY_INTO(x4, ld1b {z1.d}, p0/z, [x1, X(NEXT)]; fmov x4, d1)
  TRY_INTO(x4, ctermeq X(NEXT), xzr; cset x4, mi)
  ret
END(my_extended)
#undef R
#undef S
#undef NEXT
#undef TRY
#undef TRY_INTO
#undef QUOTED
