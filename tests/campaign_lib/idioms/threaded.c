// An interpreter that jumps through a table of its labels, or through code that was translated to labels.
//@ language: c c++
//@ choose TABLE: CONSTANT | WRITABLE | ON_STACK | DISTANCES | THREAD_LOCAL
//@ choose DISTANCE: int | short | long
//@ choose DIRECT: 0 | 1
//@ choose MASK: 7 | 255
//@ choose SWAP: 0 | 1
static APART word my_interpret(const unsigned char *code, word a) {
#define LABELS(F) F(halt), F(one), F(two), F(three), F(skip), F(four), F(rare), F(five)
#if TABLE == DISTANCES
#define ENTRY(label) (DISTANCE)((char *)&&label - (char *)&&two)
  static const DISTANCE table[] = {LABELS(ENTRY)};
#define TARGET(op) (void *)((char *)&&two + table[(op) & MASK])
#else
#define ENTRY(label) &&label
#define TARGET(op) table[(op) & MASK]
#if TABLE == CONSTANT
  static void *const table[] = {LABELS(ENTRY)};
#elif TABLE == WRITABLE
  static void *table[] = {LABELS(ENTRY)};
#elif TABLE == THREAD_LOCAL
  static __thread void *table[] = {LABELS(ENTRY)};
#else
  void *table[] = {LABELS(ENTRY)};
#endif
#if SWAP && TABLE != CONSTANT
  if (pick(a, 3) == 2) {
    void *first = table[1];
    table[1] = table[5];
    table[5] = table[2] == &&two ? first : &&rare;
  }
#endif
#endif
#if DIRECT
  void *translated[16], **next = translated;
  for (int i = 0; i < 16; i++) translated[i] = TARGET(code[i]);
#define NEXT goto **next++
#else
  const unsigned char *next = code;
#define NEXT goto *TARGET(*next++)
#endif
  NEXT;
one: STEP1(a); NEXT;
two: STEP2(a); NEXT;
three: STEP3(a);
four: STEP4(a); NEXT;
skip: next += a & 1; NEXT;
// GCC would move a cold label to another section, and then couldn't give its distance.
rare: a = TABLE == DISTANCES ? opaque(a) : seldom(a); NEXT;
five: if (a & 8) goto one; STEP5(a); NEXT;
halt: return a;
}
#undef LABELS
#undef ENTRY
#undef TARGET
#undef NEXT

static word my_run(word x) {
  unsigned char code[16] = {0};
  for (int i = 0; i < 12; i++) code[i] = 1 + pick(x + i, 7);
  return my_interpret(code, x);
}
