// Divergent and uniform branches, calls, literals, 64-bit and 16-bit arithmetic, and a loop with two entries.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define LANE __builtin_amdgcn_workitem_id_x()

__attribute__((noinline)) static float polynomial(float x, int terms) {
  float sum = 0.318f;
  for (int term = 0; term < terms; term++) sum = __builtin_fmaf(sum, x, 1.2345f) * 2.71828f + x;
  return sum;
}

__attribute__((noinline)) float doubled(float x, int terms) { return polynomial(x * 2, terms + 1); }

kernel void calls(global float *data, int count) {
  for (int index = LANE; index < count; index += 64)
    data[index] = data[index] > 0.5f ? polynomial(data[index], count) : doubled(data[index], index);
}

// In assembly, because the compiler would give the loop one entry.
kernel void two_entries(void) {
  __asm__ volatile("s_cbranch_scc0 2f\n 1: s_nop 0\n 2: s_nop 0\n s_cbranch_vccnz 1b");
}

kernel void mixed(global double *wide, global half *narrow, global uchar4 *bytes, local int *shared,
                  int mode, long divisor) {
  int lane = LANE;
  shared[lane] = __builtin_amdgcn_update_dpp(0, bytes[lane].y * bytes[lane].z, 0x111, 0xf, 0xf, false);
  __builtin_amdgcn_s_barrier();
  switch (mode) {
  case 1: wide[lane] = wide[lane] / 3.14159 + 1e300;
  case 2: narrow[lane] = narrow[lane] * (half)1.7 + (half)3.3; break;
  case 9: __builtin_trap();
  default:
    while (shared[lane ^ 1] > lane) {
      if (wide[lane] < 0) return;
      wide[lane] -= (long)wide[lane + 1] / divisor + 0x123456789abL;
      if (++lane == 77) break;
    }
  }
  bytes[lane] += (uchar4)(1, 2, 3, 200);
}
