// A loop that can be entered at its top or in its middle.
  s_cmp_eq_u32 s0, 0
  s_cbranch_scc1 middle
top:
  v_add_f32 v0, 1.0, v0
middle:
  v_cmp_gt_f32 vcc, 4.0, v0
  s_cbranch_vccnz top
  s_endpgm
