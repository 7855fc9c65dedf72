// A switch of 32 cases, whose size decides whether the compiler's table has bytes, halfwords or words.
//@ language: c c++
//@ choose FILLER: 0 | 0 | 10 | 10 | 300 | 1100
//@ choose INDEX: unsigned | int | unsigned char | signed char | short | long
//@ choose FIRST: 0 | 0 | -7 | 90
//@ choose OTHERWISE: break | __builtin_unreachable() | x = seldom(x)
//@ choose CALLS: 0 | 1
// One statement for each instruction, as that is how GCC estimates the size.
#define CASE(number) \
  case FIRST + number: \
    __asm__ volatile(LINES "add %0, %0, " #number : "+r"(x)); \
    if (CALLS && (number) % 5 == 0) x = opaque(x); \
    if ((number) % 3 == 0) continue; \
    if ((number) % 3 == 1) break;
#define TEN(text) text text text text text text text text text text
#define LINE "ror %0, %0, 3\n"
#if FILLER == 0
#define LINES
#elif FILLER == 10
#define LINES TEN(LINE)
#elif FILLER == 300
#define LINES TEN(TEN(LINE LINE LINE))
#else
#define LINES TEN(TEN(TEN(LINE) LINE))
#endif
#define EIGHT(n) CASE(n) CASE(n + 1) CASE(n + 2) CASE(n + 3) CASE(n + 4) CASE(n + 5) CASE(n + 6) CASE(n + 7)
static APART word my_choose(word x, const INDEX *cases, int count) {
  for (int i = 0; i < count; i++) {
    switch (cases[i]) {
    EIGHT(0) EIGHT(8) EIGHT(16) EIGHT(24)
    break;
    default: OTHERWISE;
    }
    STEP1(x);
  }
  return x;
}
#undef CASE
#undef TEN
#undef LINE
#undef LINES
#undef EIGHT

static word my_run(word x) {
  INDEX cases[4];
  for (int i = 0; i < 4; i++) cases[i] = FIRST + pick(x + i, 32);
  return my_choose(x, cases, opaque(4));
}
