// Takes all the room that rbolt gives to cold code. The one for x86-64 says how.
.macro filler bytes
  .rept (\bytes) / 4
  movk x2, 0x1234
  .endr
.endm

.macro weight power, copy
  .type ballast_\power\()_\copy, %function
ballast_\power\()_\copy:
  .cfi_startproc
  .set turns, (1 << \power) * (40 + \power - \copy) / 25
  movz w1, turns & 0xffff
  movk w1, turns >> 16, lsl 16
1:
  filler 1000
  subs w1, w1, 1
  b.ne 1b
  cbz w0, 2f
  ret
2:
  filler (1<<\power)
  ret
  .cfi_endproc
  .size ballast_\power\()_\copy, . - ballast_\power\()_\copy
.endm

.macro each action
  .irp power, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3
  \action \power, 0
  .endr
  .irp power, 7, 6, 5, 4, 3
  \action \power, 9
  .endr
.endm

.macro exercise power, copy
  bl ballast_\power\()_\copy
.endm

.text
each weight

// glibc passes a constructor the count of arguments.
.type ballast, %function
ballast:
  .cfi_startproc
  bti c
  mov x3, x30
  .cfi_register x30, x3
  cmp w0, 1
  b.le 1f
  each exercise
1:
  ret x3
  .cfi_endproc
  .size ballast, . - ballast

.section .init_array, "aw"
.balign 8
.quad ballast
.section .note.GNU-stack, ""
