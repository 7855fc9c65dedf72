// A call through a TLS descriptor, across which every register but x0 and x30 is live.
//@ language: c c++
//@ choose RESOLVER: 1 | 2 | 16 | 17
//@ choose SPLIT: 0 | 1
//@ choose SIZE: 8 | 4096
EXTERN word my_count(word x, word turns);
static word my_run(word x) { return my_count(x, 1 + pick(x, 3)); }
//@ assembly
// Linkers that relax the sequence may assume that it uses x0 and x1.
#if !defined __PIC__ || defined __PIE__
#undef RESOLVER
#define RESOLVER 1
#endif
FUNCTION(my_count)
  PROLOGUE(16)
  mov x3, x1
.irp number, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17
  add x\number, x0, \number
.endr
1:
  adrp x0, :tlsdesc:my_local
  ldr X(RESOLVER), [x0, :tlsdesc_lo12:my_local]
#if SPLIT
  tbz x4, 4, 2f
  add x5, x5, x6
2:
#endif
  add x0, x0, :tlsdesc_lo12:my_local
  .tlsdesccall my_local
  blr X(RESOLVER)
  mrs x30, tpidr_el0
  ldr X(RESOLVER), [x30, x0]
.irp number, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17
  add X(RESOLVER), x\number, X(RESOLVER), lsl 1
.endr
  str X(RESOLVER), [x30, x0]
  subs x3, x3, 1
  b.ne 1b
  mov x0, X(RESOLVER)
  EPILOGUE(16)
  ret
END(my_count)

.section .tdata, "awT"
.balign 8
.type my_local, STT_TLS
my_local: .quad 5
.fill SIZE - 8
.size my_local, SIZE
