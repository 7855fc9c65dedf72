// Two interpreters hand out their labels, and other functions compute with them, compare them and hand them back.
//@ language: c c++
//@ choose WAY: RETURNED | STORED | PASSED | WRITTEN
//@ choose FORM: CONSTANT | DISTANCES | ON_STACK
//@ choose COMPARE: 0 | 0 | 1
//@ choose DISGUISE: 0 | 0 | 1 | 0x5a5a
struct my_labels { char *base; const int *distances; void *const *table; };
static struct my_labels my_stored;
static APART void my_take(char *base, const int *distances, void *const *table) {
  my_stored.base = base, my_stored.distances = distances, my_stored.table = table;
}

#if FORM == DISTANCES
#define FROM_HALT(label) (int)((char *)&&label - (char *)&&halt)
#define DESCRIBE \
  static const int distances[] = {0, FROM_HALT(one), FROM_HALT(two), FROM_HALT(three)}; \
  static const struct my_labels mine = {(char *)&&halt, distances, 0};
#elif FORM == CONSTANT
#define DESCRIBE \
  static void *const table[] = {&&halt, &&one, &&two, &&three}; \
  static const struct my_labels mine = {0, 0, table};
#else
#define DESCRIBE \
  static void *table[4]; \
  static const struct my_labels mine = {0, 0, table}; \
  if (!next) table[0] = &&halt, table[1] = &&one, table[2] = &&two, table[3] = &&three;
#endif
#if WAY == RETURNED
#define HAND_OUT return (word)&mine
#elif WAY == STORED
#define HAND_OUT my_stored = mine
#elif WAY == PASSED
#define HAND_OUT my_take(mine.base, mine.distances, mine.table)
#else
#define HAND_OUT *(struct my_labels *)a = mine
#endif
#define NEXT goto *(void *)(*next++ ^ DISGUISE)
#define INTERPRETER(name, first, second) \
  static APART word name(const word *next, word a) { \
    DESCRIBE \
    if (!next) { HAND_OUT; return 0; } \
    NEXT; \
  one: first(a); NEXT; \
  two: second(a); NEXT; \
  three: a += COMPARE && (void *)(*next ^ DISGUISE) == &&one; NEXT; \
  halt: return a; \
  }
INTERPRETER(my_first, STEP1, STEP2)
INTERPRETER(my_second, STEP3, STEP4)
#undef FROM_HALT
#undef DESCRIBE
#undef HAND_OUT
#undef NEXT
#undef INTERPRETER

static APART word my_label(unsigned op) {
  return (word)(my_stored.table ? my_stored.table[op] : my_stored.base + my_stored.distances[op]) ^ DISGUISE;
}

static word my_run(word x) {
  word (*interpret)(const word *, word) = pick(x, 2) ? my_first : my_second;
  word code[9], answer = interpret(0, (word)&my_stored);
  if (answer) my_stored = *(const struct my_labels *)answer;
  for (int i = 0; i < 8; i++) code[i] = my_label(1 + pick(x + i, 3));
  code[8] = my_label(0);
  for (unsigned op = 0; op < 4; op++) x += op * (code[3] == my_label(op));
  return interpret(code, x);
}
