// Jump tables as no compiler writes them: the base has another source on one path, and what the jump used stays live.
//@ language: c c++
//@ choose BITS: 8 | 16 | 32 | 64
//@ choose BASE: 0 | 1 | 2 | 3 | 4 | 5
//@ choose BOUND: 0 | 1 | 2 | 3
//@ choose LIVE: 0 | 1 | 2 | 3 | 4
//@ choose JUMP: jmp *%rax | jmp *%rax | notrack jmp *%rax | mov %rax, -8(%rsp); jmp *-8(%rsp)
EXTERN word my_choose(word x, word index, word other);
static word my_run(word x) { return my_choose(x, pick(x, 4), pick(x >> 7, 2)); }
//@ assembly
#if BITS < 32
#define ORIGIN(table) .Lmy_0
#else
#define ORIGIN(table) table
#endif
FUNCTION(my_choose)
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  lea .Lmy_first(%rip), %r8
#if BASE == 1
  test %edx, %edx
  jz 1f
  lea .Lmy_second(%rip), %r8
1:
#elif BASE == 2
  lea .Lmy_second(%rip), %r9
  test %edx, %edx
  cmovnz %r9, %r8
#elif BASE == 3
  mov %r8, 8(%rsp)
  lea .Lmy_second(%rip), %r9
  mov %r9, (%rsp,%rdx,8)
  mov 8(%rsp), %r8
#elif BASE == 4
  mov %r8, 8(%rsp)
  lea 8(%rsp), %rcx
  call my_change
  mov 8(%rsp), %r8
#elif BASE == 5
  call my_change_register
#endif
#if BOUND == 1
  and $3, %esi
#elif BOUND == 2
  cmp $3, %rsi
  ja .Lmy_done
#elif BOUND == 3
  /* The comparison bounds only one of the two paths. */
  cmp $1, %rsi
  jbe 2f
  inc %rdi
2:
#endif
  bt $4, %rdi
#if BITS == 8
  movsbq (%r8,%rsi), %rcx
#elif BITS == 16
  movswq (%r8,%rsi,2), %rcx
#elif BITS == 32
  movslq (%r8,%rsi,4), %rcx
#else
  mov (%r8,%rsi,8), %rcx
#endif
#if BITS < 32
  lea .Lmy_0(%rip), %r8
#endif
#if LIVE == 1
  lea (%r8,%rcx), %rax
#else
  mov %rcx, %rax
  add %r8, %rax
#endif
  JUMP
.irp number, 0, 1, 2, 3
.Lmy_\number:
#if LIVE == 1
  adc $0, %rdi
#elif LIVE == 2
  lea .Lmy_\number(%rip), %rdx
  sub %rdx, %rax
  add %rax, %rdi
#elif LIVE == 3
  add %r8, %rcx
  sub %rax, %rcx
  add %rcx, %rdi
#elif LIVE == 4 && BITS >= 32
  add -4(%r8), %edi
#endif
  imul $3 + 2 * \number, %rdi
  jmp .Lmy_done
.endr
.Lmy_done:
  mov %rdi, %rax
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  ret
END(my_choose)

FUNCTION(my_change)
  lea .Lmy_second(%rip), %r9
  test %edx, %edx
  jz 1f
  mov %r9, (%rcx)
1: ret
END(my_change)

FUNCTION(my_change_register)
  test %edx, %edx
  jz 1f
  lea .Lmy_second(%rip), %r8
1: ret
END(my_change_register)

#if BITS == 8
#define ENTRY .byte
#elif BITS == 16
#define ENTRY .short
#elif BITS == 32
#define ENTRY .long
#else
#define ENTRY .quad
#endif
.section .rodata
.balign 8
.long 0, 17
.Lmy_first:
.irp number, 0, 1, 2, 3
  ENTRY .Lmy_\number - ORIGIN(.Lmy_first)
.endr
.long 0, 19
.Lmy_second:
.irp number, 2, 3, 1, 0
  ENTRY .Lmy_\number - ORIGIN(.Lmy_second)
.endr
#undef ENTRY
#undef ORIGIN
