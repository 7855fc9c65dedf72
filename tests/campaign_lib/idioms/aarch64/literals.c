// Loads of every kind from a literal pool, which lies in the function or near it, and whose words may look like code.
//@ language: c c++
//@ choose LOAD: 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9
//@ choose PLACE: 0 | 1 | 2 | 3 | 4 | 5
//@ choose FIRST: 0x12345678 | 0xd503201f | 0xd65f03c0 | 0x14000002 | 0x94000003 | 0x90000001 | 0x8b010000 | 0
//@ choose SECOND: 0xffffffff | 0xd503201f | 0xd65f03c0 | 0x17fffffa | 0x54ffffe1 | 0x58000041 | 0
//@ choose ALIGNMENT: 4 | 8 | 16
//@ choose REGISTER: 2 | 16 | 17 | 18
EXTERN word my_load(word x, word which), my_other(word x);
static word (*volatile my_pointer)(word) = my_other;
static word my_run(word x) { return my_load(x, pick(x, 2)) + my_other(x) + my_pointer(x >> 1); }
//@ assembly
#define WORDS .long FIRST, SECOND, SECOND, FIRST
#define POOL .balign ALIGNMENT; .Lmy_pool: WORDS
#if PLACE == 0
.text
POOL
#endif
FUNCTION(my_load)
  BTI_C
  cmp x0, x0, lsl 9
  add X(REGISTER), x0, 5
  cbz x1, 1f
#if LOAD == 0
  ldr W(REGISTER), .Lmy_pool
#elif LOAD == 1
  ldr X(REGISTER), .Lmy_pool + 4
#elif LOAD == 2
  ldrsw X(REGISTER), .Lmy_pool + 4
#elif LOAD == 3
  ldr s1, .Lmy_pool
  fmov w1, s1
#elif LOAD == 4
  ldr q1, .Lmy_pool
  mov x1, v1.d[1]
#elif LOAD == 5
  prfm pldl1keep, .Lmy_pool
  ldr xzr, .Lmy_pool
#elif LOAD == 6
  adr x1, .Lmy_pool + 3
  ldrb w1, [x1]
#elif LOAD == 7
  adr x1, .Lmy_pool
  and x3, x0, 3
  ldr w1, [x1, x3, lsl 2]
#elif LOAD == 8
  adrp x1, .Lmy_pool
  ldr w1, [x1, :lo12:.Lmy_pool]
#else
  ldr x1, =0x123456789abcdef1
#endif
  add x0, x0, x1
  b 1f
#if PLACE == 1
POOL
#endif
1:
  adc x0, x0, X(REGISTER)
  ret
#if PLACE == 2
POOL
#endif
END(my_load)
#if PLACE == 3
POOL
#elif PLACE == 4
.balign ALIGNMENT
#endif

FUNCTION(my_other)
#if PLACE == 4
  /* The pool is this function's own code. */
.Lmy_pool:
#endif
  BTI_C
  add x0, x0, x0, lsl 3
  tbz x0, 7, 1f
  mvn x0, x0
1: ret
END(my_other)
.ltorg
#if PLACE == 5
.section .rodata
POOL
#endif
#undef WORDS
#undef POOL
