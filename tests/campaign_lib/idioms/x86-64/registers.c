// Written code that passes values where System V has none: in any register, in the flags and in the red zone.
//@ language: c c++
//@ choose REGISTER: %r11 | %r11 | %r10 | %rax | %rcx | %r9
//@ choose TRANSFER: 0 | 1 | 2 | 3 | 4
//@ choose FLAGS: 0 | 1 | 2
//@ choose EARLY: 0 | 1
//@ choose KEPT: 0 | 1
//@ choose DEPTH: 8 | 16 | 64 | 128
EXTERN word my_caller(word x, word which), my_leaf(word x, word which);
static word my_run(word x) { return my_caller(x, pick(x, 2)) + my_leaf(x, pick(x >> 3, 2)); }
//@ assembly
#if FLAGS == 1
#define READ_FLAGS adc $0, %rdi
#elif FLAGS == 2
#define READ_FLAGS setl %dl; movzbl %dl, %edx; add %rdx, %rdi
#else
#define READ_FLAGS
#endif
/* With KEPT the callee neither reads nor writes the register, and the caller reads it afterwards. */
#if KEPT
#define READ_REGISTER
#else
#define READ_REGISTER add REGISTER, %rdi
#endif
#define CALLEE(name, factor) \
  FUNCTION(name); READ_FLAGS; READ_REGISTER; imul $factor, %rdi; bt $9, %rdi; ret; END(name)
CALLEE(my_a, 3)
CALLEE(my_b, 5)

FUNCTION(my_tail)
  jmp *%rsi
END(my_tail)

FUNCTION(my_caller)
  lea my_callees(%rip), %r8
  lea (%r8,%rsi,8), %r8
  mov (%r8), %rsi
  lea 9(%rdi,%rdi), REGISTER
  cmp $0x40, %dil
#if EARLY
  jp 1f
  lea 1(%rdi), %rdi
1:
#endif
#if TRANSFER == 0
  call *%rsi
#elif TRANSFER == 1
  call *(%r8)
#elif TRANSFER == 2
  call *my_callees(%rip)
#elif TRANSFER == 3
  call my_tail
#else
  call my_b
#endif
  jnc 2f
  adc $5, %rdi
2:
#if KEPT
  add REGISTER, %rdi
#endif
  mov %rdi, %rax
  ret
END(my_caller)

#define PART(name, factor) \
  FUNCTION(name); READ_FLAGS; imul $factor, -DEPTH(%rsp), %rax; add %rdi, %rax; ret; END(name)
PART(my_part_a, 7)
PART(my_part_b, 9)

FUNCTION(my_leaf)
  mov %rdi, -DEPTH(%rsp)
  lea my_parts(%rip), %r8
  cmp $0x40, %dil
#if TRANSFER < 3
  jmp *(%r8,%rsi,8)
#else
  jp my_part_a
  jmp my_part_b
#endif
END(my_leaf)
#undef CALLEE
#undef PART
#undef READ_FLAGS
#undef READ_REGISTER

.data
.balign 8
my_callees: .quad my_a, my_b
my_parts: .quad my_part_a, my_part_b
