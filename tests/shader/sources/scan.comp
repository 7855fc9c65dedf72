#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
// Barriers in a loop, a subgroup operation before a break, and a search with nested exits.
layout(local_size_x = 64) in;
layout(binding = 0) buffer Data { uint words[]; };
shared uint partial[64];

void main() {
  uint lane = gl_LocalInvocationIndex;
  partial[lane] = words[lane];
  for (uint stride = 1; stride < 64; stride *= 2) {
    barrier();
    uint other = lane >= stride ? partial[lane - stride] : 0;
    barrier();
    partial[lane] += other;
  }
  for (uint row = 0; row < words[64]; row++) {
    uint column = 0;
    while (true) {
      if (words[row * 8 + column] == lane) { partial[lane] += subgroupAdd(column); break; }
      if (++column == 8) break;
      if (words[column] == 0) return;
    }
    if (column == 3) break;
  }
  atomicAdd(words[0], partial[lane]);
}
