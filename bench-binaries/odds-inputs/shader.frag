#version 450
struct Light { vec3 place; float power; vec3 colour; int kind; };
layout(binding = 0) uniform Scene { Light lights[8]; mat4 view; int count; } scene;
layout(binding = 1) uniform sampler2D maps[2];
layout(location = 0) in vec3 place;
layout(location = 0) out vec4 colour;

float noise(vec3 at) {
  float sum = 0;
  for (int octave = 1; octave < 9; octave *= 2) sum += fract(sin(dot(floor(at * octave), vec3(1, 57, 113))) * 4375.5) / octave;
  return sum;
}

float field(vec3 at) { return min(length(at) - 1 + noise(at) / 9, at.y + noise(at.zyx)); }

vec3 normal(vec3 at) {
  vec2 by = vec2(0.01, 0);
  return normalize(vec3(field(at + by.xyy), field(at + by.yxy), field(at + by.yyx)) - field(at));
}

bool march(inout vec3 at, vec3 way) {
  for (int steps = 0; steps < 64; steps++) {
    float room = field(at);
    if (room < 0.001) return true;
    if (room > 50) break;
    at += way * room;
  }
  return false;
}

vec3 shade(Light light, vec3 at) {
  vec3 way = light.place - at;
  switch (light.kind) {
    case 0: return light.colour * max(dot(normal(at), normalize(way)), 0);
    case 1: light.power /= dot(way, way);
    case 2: return march(at, way) ? vec3(0) : light.power * texture(maps[1], at.xz).rgb;
    default: return pow(reflect(way, normal(at)), vec3(light.power));
  }
}

void main() {
  vec3 at = place;
  if (!march(at, (inverse(scene.view) * vec4(place, 0)).xyz)) discard;
  colour = texture(maps[0], at.xy);
  for (int index = 0; index < scene.count; index++) colour.rgb += shade(scene.lights[index], at);
}
