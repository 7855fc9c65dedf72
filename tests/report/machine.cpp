// Linked with app.cpp: a large interpreter that llvm-bolt can't instrument, what it calls, identical functions, and names
// that are no regular expressions. With -DEDITED it is a later build.
#include <cstdlib>

#define KEPT __attribute__((noipa))

static volatile unsigned sink;

extern "C" {
KEPT __attribute__((cold)) void complain(unsigned x) { sink = x; }
KEPT unsigned only_interpreted(unsigned x) { return x ^ x >> 3; }
KEPT unsigned called_by_both(unsigned x) {
  while (x > 99) sink = x /= 7;
  return x;
}
KEPT unsigned untouched(unsigned x) {
  while (x > 5) sink = x /= 5;
  return x;
}
#define TWIN(name) KEPT unsigned name(unsigned x) { while (x > 9) sink = x /= 3; return x; }
TWIN(first_twin) TWIN(second_twin)

KEPT unsigned edited(unsigned x) {
  if (x & 1) sink = 1;
#ifdef EDITED
  if (x % 3 == 0) sink = std::rand();
#endif
  if (x & 2) sink = x;
  return x;
}

#ifndef EDITED
KEPT unsigned removed(unsigned x) {
  for (unsigned i = 0; i < 20; i++) sink = x + i;
  return x;
}
#endif

#define EIGHT(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define MANY(each, n) EIGHT(each, n##0) EIGHT(each, n##1) EIGHT(each, n##2) EIGHT(each, n##3)
#define ALL(each) MANY(each, 1) MANY(each, 2)
#define LABEL(n) &&op##n,
#define OPERATION(n)                                \
  op##n : if (x == 0xdead0000 + n) complain(n);     \
  if (x % 5 == n % 5) sink = only_interpreted(n);   \
  if (x % 3 == n % 3) sink = called_by_both(x + n); \
  if (--steps == 0) return x;                       \
  x = x * 1664525 + n;                              \
  goto *labels[x >> 26];

KEPT unsigned interpret(unsigned x, unsigned steps) {
  static void *table[] = {ALL(LABEL)};
  // In a register, as in CPython's loop, the table is one that llvm-bolt doesn't find.
  void **labels = table;
  asm("" : "+r"(labels));
  goto *labels[x >> 26];
  ALL(OPERATION)
}
}

struct Table {
  KEPT unsigned operator[](unsigned x) const { return x * 5; }
  KEPT unsigned operator()(const char *text) const { return text[0]; }
};
KEPT unsigned operator|(Table, Table) { return 7; }
KEPT unsigned tick() { return sink; }
KEPT unsigned tick(unsigned x) { return x + 11; }

__attribute__((constructor)) static void run_machine() {
  Table table;
  for (unsigned i = 0; i < (std::getenv("LONG") ? 200000 : 20000); i++) {
    sink = interpret(i * 2654435761u, 20) + called_by_both(i) + first_twin(i) + second_twin(i) + edited(i);
    sink = table[i] + table("") + (table | table) + tick() + tick(i) + untouched(i);
#ifndef EDITED
    sink = removed(i);
#endif
  }
}
