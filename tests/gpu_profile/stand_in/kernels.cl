__kernel void increment(__global float *values) { values[__builtin_amdgcn_workitem_id_x()] += 1.0f; }

// A loop with a branch in it, and a branch after it.
__kernel void iterate(__global volatile int *values, int rounds) {
#pragma nounroll
  for (int round = 0; round < rounds; round++) {
    if (rounds & round)
      values[1] = values[2] * round;
    values[0] = round;
  }
  if (rounds == 77)
    values[3] = 1;
}
