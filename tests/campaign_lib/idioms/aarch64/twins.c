// Two functions have the same bytes, but what those refer to depends on their address. They must not share a copy.
//@ language: c c++
//@ choose USE: 0 | 1 | 2 | 3 | 4
//@ choose STRIDE: 64 | 4096
EXTERN word my_first(word), my_second(word);
static word (*volatile my_both[])(word) = {my_first, my_second};
static word my_run(word x) { return my_both[pick(x, 2)](x) + my_first(x + 1) * 3 + my_second(x + 2); }
//@ assembly
.macro my_twin name, number
.text
.balign STRIDE
FUNCTION(\name)
  BTI_C
#if USE == 0
  ldr x1, 2f
#elif USE == 1
  adr x1, 2f
  ldr x1, [x1]
#elif USE == 2
  adrp x1, .Lmy_data_\number
  ldr x1, [x1, :lo12:.Lmy_data_\number]
#elif USE == 3
  tbnz x0, 4, 2f
  mov x1, 9
#else
  adrp x1, .Lmy_table_\number
  add x1, x1, :lo12:.Lmy_table_\number
  and w2, w0, 1
  ldrb w1, [x1, w2, uxtw]
  adr x2, 1f
  add x1, x2, w1, sxtb 2
  br x1
1: BTI_J
  mvn x0, x0
2: BTI_J
  mov x1, 9
.pushsection .rodata
.balign STRIDE
.Lmy_table_\number: .byte (\number - 1) * (2b - 1b) / 4, (2 - \number) * (2b - 1b) / 4
.popsection
#endif
  add x0, x1, x0, lsl 1
  ret
END(\name)
#if USE < 2
.balign 8
2: .quad \number * 0x123456789
#elif USE == 2
.data
.balign STRIDE
.Lmy_data_\number: .quad \number * 77
#elif USE == 3
2:
FUNCTION(\name\()_tail)
  add x0, x0, \number
  ret
END(\name\()_tail)
#endif
.endm
my_twin my_first, 1
my_twin my_second, 2
