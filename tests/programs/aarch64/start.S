// Takes the place of the start files, with the marks that branch target identification needs.
  .text
  .weak main
  .globl _start
  .type _start, @function
_start:
  .cfi_startproc
  .cfi_undefined x30
  bti c
  mov x29, #0
  mov x30, #0
  mov x5, x0
  adrp x0, :got:main
  ldr x0, [x0, :got_lo12:main]
  ldr x1, [sp]
  add x2, sp, #8
  mov x3, #0
  mov x4, #0
  mov x6, sp
  bl __libc_start_main
  brk #0
  .cfi_endproc
  .size _start, . - _start

  .data
  .balign 8
  .globl __dso_handle
  .hidden __dso_handle
__dso_handle:
  .quad 0
  .section .note.GNU-stack, ""
