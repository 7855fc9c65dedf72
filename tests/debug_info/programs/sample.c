/* Valid as C and as C++. Tests break at the lines marked BREAK, each of which has one statement. */
#include "sample.h"

static int calls;

static inline __attribute__((always_inline)) int clamp(int value, int limit) {
  if (value > limit) {
    int excess = value - limit;
    probe(excess);
    return limit + excess % 3;
  }
  return value;
}

static inline __attribute__((always_inline)) int weigh(const struct point *point, int scale) {
  int sum = clamp(point->x * scale, 20);
  sum += clamp(point->y + scale, 9);
  return sum;
}

KEEP int classify(int kind, int amount) {
  int result = amount;
  switch (kind % 6) {
  case 0: {
    int doubled = amount * 2;
    result = probe(doubled) + doubled;
    break;
  }
  case 1:
    seen = amount + 11; /* BREAK */
    break;
  case 2: {
    struct point corner = {kind, amount};
    result = weigh(&corner, kind);
    break;
  }
  case 3:
    seen = kind * 7; /* BREAK */
    result = probe(amount - kind) * kind;
    break;
  case 4:
    seen = kind * 5;
    result = complain(kind) + amount;
    break;
  }
  calls++;
  return result;
}

KEEP int descend(int depth, long total) {
  if (depth <= 0)
    return probe((int)total) + 1;
  int below = descend(depth - 1, total * 3 + depth);
  if (below & 1) {
    seen = below; /* BREAK */
    below += probe(depth);
  }
  return below ^ depth;
}

int main(int count, char **words) {
  (void)words;
  int total = count;
  for (int round = 0; round < 6 + count; round++) {
    int amount = classify(round, total % 50);
    total += amount;
    if (round % 4 == 1)
      total += descend(count + 1, amount);
    total += scramble(total, round);
  }
  return probe(total) + calls == 0;
}
