/* A second unit, so that offsets in shared sections are not all 0. */
#include "sample.h"

volatile int seen;

KEEP int probe(int value) {
  seen = value;
  return seen + 1;
}

KEEP int complain(int kind) { return probe(-kind) * 2; }

KEEP int scramble(int value, int rounds) {
  struct point state = {value, rounds};
  while (state.y > 0) {
    int low = state.x & 7;
    if (low == 3) {
      state.x += probe(low + state.y);
    } else {
      state.x = state.x / 2 + low;
    }
    state.y -= 2;
  }
  return state.x % 17;
}

int unused(int value) { return probe(value) ? complain(value) + 1 : 3; }
