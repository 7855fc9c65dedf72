// What some options expect the program to define. It is linked from an archive, so only those programs get it.
.macro hook name
  .weak \name
  .hidden \name
  .type \name, %function
\name:
  .cfi_startproc
  bti c
  ret
  .cfi_endproc
  .size \name, . - \name
.endm

.text
.irp name, __cyg_profile_func_enter_bare, __sanitizer_cov_cfs_init, campaign_hook
  hook \name
.endr
.irp event, pc, pc_guard, pc_guard_init, pc_indir, cmp1, cmp2, cmp4, cmp8, cmpf, cmpd, const_cmp1, const_cmp2, const_cmp4, const_cmp8, switch
  hook __sanitizer_cov_trace_\event
.endr
.section .note.GNU-stack, ""
