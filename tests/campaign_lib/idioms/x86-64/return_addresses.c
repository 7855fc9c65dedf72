// A label is compared with a return address, bounds one, or takes the place of one.
//@ language: c c++
//@ choose USE: 0 | 1 | 2 | 3 | 4
//@ choose CALL: call my_callee | call *%rdx
//@ choose IN_DATA: 0 | 1
EXTERN word my_caller(word x, word which);
static word my_run(word x) { return my_caller(x, pick(x, 2)); }
//@ assembly
FUNCTION(my_callee)
  lea 1(%rdi,%rdi,2), %rax
#if USE == 0
  cmp (%rsp), %rcx
  jne 1f
  not %rax
1:
#elif USE == 1
  mov (%rsp), %r8
#elif USE == 2
  cmp (%rsp), %rcx
  ja 1f
  cmp (%rsp), %r8
  jb 1f
  not %rax
1:
#elif USE == 3
  mov %rcx, (%rsp)
#endif
  ret
END(my_callee)

FUNCTION(my_caller)
  lea my_callee(%rip), %rdx
#if IN_DATA
  mov my_label(%rip), %rcx
#else
  lea .Lmy_after(%rip), %rcx
#endif
#if USE == 2
  lea .Lmy_end(%rip), %r8
#endif
  test %esi, %esi
  jnz .Lmy_other
#if USE == 4
  push %rcx
  .cfi_adjust_cfa_offset 8
  jmp *%rdx
  .cfi_adjust_cfa_offset -8
#else
  CALL
#endif
.Lmy_after:
  add $3, %rax
  test $8, %al
  jz .Lmy_end
  mov %rax, %rdi
#if USE == 0 || USE == 2
  CALL
#endif
.Lmy_end:
#if USE == 1
  cmp %rcx, %r8
  jne 1f
  not %rax
1:
#endif
  ret
.Lmy_other:
  CALL
  xor $85, %rax
  jmp .Lmy_end
END(my_caller)

#if IN_DATA
.data
.balign 8
my_label: .quad .Lmy_after
#endif
