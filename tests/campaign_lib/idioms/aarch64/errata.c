// Sequences of the Cortex-A53's errata, which the linker mends with `adr` or a veneer, and which a copy must not make.
//@ language: c c++
//@ flags: -Wl,--fix-cortex-a53-843419
//@ flags: [bfd gold] -Wl,--fix-cortex-a53-835769
//@ choose OFFSET: 0xff8 | 0xffc
//@ choose DISTANCE: 8 | 0x200000
//@ choose SEQUENCES: 1 | 40 | 400
//@ choose BETWEEN: | add x0, x0, 1 | tbz x0, 3, 1f
EXTERN word my_access(word x, word which);
static word my_run(word x) { return my_access(x, pick(x, 2)); }
//@ assembly
.text
.balign 4096
.fill (OFFSET - 8) / 4, 4, 0xd503201f
FUNCTION(my_access)
  hint 34
  mov x3, x0
.rept SEQUENCES
  adrp x2, my_far
  ldr x4, [sp]
  BETWEEN
  ldr x3, [x2, :lo12:my_far]
1: add x0, x3, x0, lsl 1
.endr
  str x0, [x2, :lo12:my_far]
  madd x0, x3, x3, x0
  /* Only a branch parts this access from a multiply-accumulate. */
  cbz x1, 2f
  ldr x3, [x2, :lo12:my_far]
  b 3f
2: str x3, [x2, :lo12:my_far]
  b 3f
  nop
3: madd x0, x0, x0, x3
  ret
END(my_access)

.bss
.balign 8
.skip DISTANCE
my_far: .skip 8
