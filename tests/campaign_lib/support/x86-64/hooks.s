# What some options expect the program to define. It is linked from an archive, so only those programs get it.
.macro function name
  .weak \name
  .hidden \name
  .type \name, @function
\name:
  .cfi_startproc
.endm
.macro end name
  .cfi_endproc
  .size \name, . - \name
.endm

.text
.irp name, __x86_return_thunk, __return__, __cyg_profile_func_enter_bare, ___chkstk_ms, __sanitizer_cov_stack_depth, __sanitizer_cov_cfs_init, campaign_hook
  function \name
  ret
  end \name
.endr
.irp event, pc, pc_guard, pc_guard_init, pc_indir, cmp1, cmp2, cmp4, cmp8, cmpf, cmpd, const_cmp1, const_cmp2, const_cmp4, const_cmp8, switch
  function __sanitizer_cov_trace_\event
  ret
  end __sanitizer_cov_trace_\event
.endr
.irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
  function __x86_indirect_thunk_\register
  jmp *%\register
  end __x86_indirect_thunk_\register
.endr

.data
.weak __stack_chk_guard
.type __stack_chk_guard, @object
.size __stack_chk_guard, 8
__stack_chk_guard: .quad 0x1badc0de00
.section .note.GNU-stack, ""
