# Takes all the room that rbolt gives to cold code, so that the program's own cold blocks stay in their old bodies and
# need ways back. The room goes first to the functions that do the most work for each cold byte, and then to whatever
# still fits: hence the busy loops, which run only in training, and the sizes that halve.
.macro filler bytes
  .rept (\bytes) / 10
  movabs $0x123456789abcdef, %rax
  .endr
.endm

.macro weight power, copy
  .type ballast_\power\()_\copy, @function
ballast_\power\()_\copy:
  .cfi_startproc
  mov $(1 << \power) * (40 + \power - \copy) / 10, %ecx
1:
  filler 1000
  dec %ecx
  jnz 1b
  test %edi, %edi
  jz 2f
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
  call ballast_\power\()_\copy
.endm

.text
each weight

# glibc passes a constructor the count of arguments.
.type ballast, @function
ballast:
  .cfi_startproc
  cmp $1, %edi
  jle 1f
  each exercise
1:
  ret
  .cfi_endproc
  .size ballast, . - ballast

.section .init_array, "aw"
.balign 8
.quad ballast
.section .note.GNU-stack, ""
