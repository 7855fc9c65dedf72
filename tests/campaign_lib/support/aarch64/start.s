// Stands in for the start files of a build with the BTI property, as Debian 12's have no landing pads.
.ifndef SHARED
.text
.globl _start
.type _start, %function
_start:
  .cfi_startproc
  .cfi_undefined x30
  bti c
  mov x29, 0
  mov x30, 0
  // __libc_start_main(main, count, arguments, 0, 0, the loader's finalizer, the stack's end)
  mov x5, x0
  adrp x0, :got:main
  ldr x0, [x0, :got_lo12:main]
  ldr x1, [sp]
  add x2, sp, 8
  mov x3, 0
  mov x4, 0
  mov x6, sp
  bl __libc_start_main
  brk 0
  .cfi_endproc
  .size _start, . - _start
.endif

.data
.balign 8
.globl __dso_handle
.hidden __dso_handle
__dso_handle: .quad __dso_handle
// libgcc's own comes with a constructor that has no landing pad. Its atomics now always take their exclusive loops.
.globl __aarch64_have_lse_atomics
.hidden __aarch64_have_lse_atomics
__aarch64_have_lse_atomics: .byte 0
.section .note.GNU-stack, ""
