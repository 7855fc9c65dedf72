// Written functions with every kind of first instruction, data before the entry, second entries and stubs at a stride.
//@ language: c c++
//@ choose USE: 0 | 1 | 2 | 3 | 4 | 5
//@ choose START: 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7
//@ choose PREFIX: 0x1234567 | 0xd503201f | 0x14000000 | 7
typedef word (*my_function)(word);
EXTERN word my_a(word), my_b(word), my_c(word), my_stubs(word), my_odd(word);
EXTERN const int my_distances[];
EXTERN const my_function my_second_entries[];
static my_function volatile my_all[] = {my_a, my_b, my_c, my_odd};

static word my_run(word x) {
  my_function f = my_all[pick(x, 3)];
#if USE == 0
  x += ((const unsigned *)(word)f)[-1];
#elif USE == 1
  f = x & 16 ? my_second_entries[pick(x, 3)] : (my_function)((char *)my_b + 8);
#elif USE == 2
  f = (my_function)((char *)my_stubs + 16 * pick(x, 4));
#elif USE == 3
  f = (my_function)((char *)my_a + my_distances[pick(x, 3)]);
#elif USE == 4
  x += ((const volatile unsigned *)(word)my_c)[0] + ((const volatile unsigned *)(word)my_c)[1];
#endif
  return f(x) + my_a(x) + my_stubs(x) + my_odd(x) + my_all[3](x >> 1);
}
//@ assembly
.macro my_two_entries name, number
#if USE == 0
  .text
  .balign 4
  .long PREFIX + \number
#endif
FUNCTION(\name)
  hint 34
  add x0, x0, \number
  BTI_C
  add x0, x0, x0, lsl \number
  ror x0, x0, \number
  ret
END(\name)
.endm
my_two_entries my_a, 1
my_two_entries my_b, 2
my_two_entries my_c, 3

.balign 16
FUNCTION(my_stubs)
.irp number, 3, 5, 7, 9
  BTI_C
  add x0, x0, x0, lsl \number
  b 1f
  .balign 16
.endr
1: mvn x0, x0
  ret
END(my_stubs)

FUNCTION(my_odd)
#if START == 0
  /* It is only a landing pad, and runs on into the next function. */
  hint 34
#elif START == 1
  BTI_C
  b my_next
#elif START == 2
  /* A loop whose head is the entry, or the instruction after a landing pad. */
  BTI_C
1: lsr x0, x0, 1
  tbnz x0, 0, 1b
  ret
#elif START == 3 || START == 4
  /* It signs, and then loops to the entry or to the second instruction. */
1: hint 25
  .cfi_negate_ra_state
2: lsr x0, x0, 1
#if START == 3
  tbnz x0, 0, 2b
#endif
  hint 29
  .cfi_negate_ra_state
  tbnz x0, 0, 1b
  ret
#elif START == 5
  hint 34
  hint 25
  .cfi_negate_ra_state
  add x0, x0, 9
  hint 29
  .cfi_negate_ra_state
  ret
#elif START == 6
  /* The key is the other one, which is no matter while nothing unwinds. */
  hint 27
  cbz x0, 1f
  neg x0, x0
1: hint 31
  ret
#else
  hint 38
  ret
#endif
END(my_odd)
FUNCTION(my_next)
  tbz x0, 2, 1f
  eor x0, x0, x0, lsr 7
1: ret
END(my_next)

#if USE == 1
.section .data.rel.ro, "aw"
.balign 8
OBJECT(my_second_entries) .quad my_a + 8, my_b + 8, my_c + 8
#elif USE == 3
.section .rodata
.balign 4
OBJECT(my_distances) .long 0, my_b - my_a, my_c - my_a
#endif
