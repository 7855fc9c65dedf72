// Written functions with data before the entry, second entries, stubs at a stride, and distances between them.
//@ language: c c++
//@ choose USE: 0 | 1 | 2 | 3 | 4 | 5
//@ choose PREFIX: 0x1234567 | 0x90909091 | 0xb8 | 7
//@ choose GAP: 0 | 4 | 12
typedef word (*my_function)(word);
EXTERN word my_a(word), my_b(word), my_c(word), my_stubs(word), my_last(word);
EXTERN const int my_distances[];
EXTERN const my_function my_second_entries[];
static my_function volatile my_all[] = {my_a, my_b, my_c, my_last};

static word my_run(word x) {
  my_function f = my_all[pick(x, 3)];
#if USE == 0
  x += ((const unsigned *)(word)f)[-1 - GAP / 4];
#elif USE == 1
  f = x & 16 ? my_second_entries[pick(x, 3)] : (my_function)((char *)my_b + 4);
#elif USE == 2
  f = (my_function)((char *)my_stubs + 16 * pick(x, 4));
#elif USE == 3
  f = (my_function)((char *)my_a + my_distances[pick(x, 3)]);
#elif USE == 4
  f = my_all[pick(x, 4)];
  x += (word)my_last - (word)my_a > (word)f - (word)my_a;
#else
  x += ((const unsigned *)(word)my_c)[-1 - GAP / 4];
#endif
  return f(x) + my_a(x) + my_stubs(x);
}
//@ assembly
#if USE == 0 || USE == 5
#define BEFORE(number) .text; .long PREFIX + number; .fill GAP, 1, 0x90
#else
#define BEFORE(number)
#endif
#define TWO_ENTRIES(name, number) \
  BEFORE(number); FUNCTION(name); add $number, %rdi; lea number(%rdi,%rdi,4), %rax; rol $number, %rax; ret; END(name)
TWO_ENTRIES(my_a, 1)
TWO_ENTRIES(my_b, 2)
TWO_ENTRIES(my_c, 3)
TWO_ENTRIES(my_last, 4)
#undef TWO_ENTRIES
#undef BEFORE

.balign 16
FUNCTION(my_stubs)
.irp number, 3, 5, 7, 9
  imul $\number, %rdi, %rax
  jmp 1f
  .balign 16
.endr
1: not %rax
  ret
END(my_stubs)

#if USE == 1
.section .data.rel.ro, "aw"
.balign 8
OBJECT(my_second_entries) .quad my_a + 4, my_b + 4, my_c + 4
#elif USE == 3
.section .rodata
.balign 4
OBJECT(my_distances) .long 0, my_b - my_a, my_c - my_a
#endif
