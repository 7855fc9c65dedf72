#version 450
// Loops with several exits, a switch that falls through, samplers, a discard and short circuits.
layout(binding = 0) uniform sampler2D layers[4];
layout(binding = 1) uniform Scene { vec4 spheres[16]; int count; int mode; } scene;
layout(location = 0) in vec3 direction;
layout(location = 0) out vec4 colour;

float nearest(vec3 point, out int found) {
  float best = 1e9;
  found = -1;
  for (int index = 0; index < scene.count && index < 16; index++) {
    if (scene.spheres[index].w <= 0.0) continue;
    float gap = distance(point, scene.spheres[index].xyz) - scene.spheres[index].w;
    if (gap < 0.0) { found = index; return 0.0; }
    best = min(best, gap);
  }
  return best;
}

void main() {
  vec3 point = vec3(0);
  int found, steps = 0;
  do {
    point += direction * nearest(point, found);
    if (length(point) > 100.0) discard;
    switch (scene.mode) {
    case 0: point.x = abs(point.x);
    case 1: if (point.y > 4.0) break; point.y += 0.5;
    default: if (steps == 3) continue; point.z *= 0.9; break;
    case 7: colour = vec4(1); return;
    }
    if (found >= 0) { point -= direction * 0.01; break; }
  } while (++steps < 64 || (steps < 128 && point.z > 0.0));
  colour = texture(layers[scene.mode & 3], point.xy);
  while (colour.a < 1.0) colour += found > 2 ? textureLod(layers[1], colour.xy, 0.0) : vec4(0.1);
}
