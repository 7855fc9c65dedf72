// Functions that return twice, with a switch between the two returns.
//@ choose KIND: 0 | 1
//@ choose KIND: [x86-64 gcc] 2
//@ choose DEPTH: 0..5
#include <setjmp.h>
#if KIND == 0
static jmp_buf my_place;
#define SET setjmp(my_place)
#define LEAVE longjmp(my_place, 1)
#elif KIND == 1
static sigjmp_buf my_place;
#define SET sigsetjmp(my_place, 1)
#define LEAVE siglongjmp(my_place, 1)
#else
static void *my_place[5];
#define SET __builtin_setjmp(my_place)
#define LEAVE __builtin_longjmp(my_place, 1)
#endif

static APART word my_descend(word x, int depth) {
  if (depth) return opaque(my_descend(x + 1, depth - 1)) + 1;
  if (pick(x, 3) != 1) LEAVE;
  return x;
}

static APART word my_run(word start) {
  volatile word x = start, tries = 0;
  if (SET) x += 5;
  if (++tries > 3) return x;
  switch (pick(x, 6)) {
  case 0: STEP1(x); break;
  case 1: STEP2(x); break;
  case 2: STEP3(x);
  case 3: STEP4(x); break;
  case 4: return x;
  case 5: x = seldom(x);
  }
  return my_descend(x, DEPTH) + tries;
}
#undef SET
#undef LEAVE
