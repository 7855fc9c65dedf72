// One good kernel among one for each kind of fault.
.macro kernel name
  .text
  .p2align 8
  .globl \name
  .type \name, @function
  .pushsection .rodata
  .globl \name\().kd
\name\().kd:
  .zero 64
  .popsection
\name:
.endm

kernel good
  s_cbranch_vccz 1f
  s_call_b64 s[30:31], leaf
1:
  s_endpgm
  .long 0xffffffff // data that nothing reaches

kernel computed
  s_nop 0
  s_load_dwordx2 s[0:1], s[4:5], 0
  s_setpc_b64 s[0:1]

kernel two_ways_in
  s_cbranch_scc0 1f
  s_getpc_b64 s[0:1]
1:
  s_setpc_b64 s[0:1]
  s_endpgm

kernel into_literal
  s_branch 1
  s_mov_b32 s0, 0x12345678
  s_endpgm

kernel garbage
  s_nop 0
  .long 0xffffffff
  s_endpgm

kernel endless
  s_mov_b32 s0, 0

.type leaf, @function
leaf:
  s_setpc_b64 s[30:31]
