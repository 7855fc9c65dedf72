// Function pointers are sorted, hashed, tagged and subtracted. Only their identity reaches the output.
//@ language: c c++
//@ choose USE: 0 | 1 | 2 | 3 | 4 | 5 | 6
//@ choose LINKAGE: static | static | extern | __attribute__((weak))
//@ choose QUALIFIER: const | volatile
typedef word (*my_function)(word);
#define DEFINE(name, body) LINKAGE __attribute__((aligned(16), noinline)) word name(word x) { body; return x; }
DEFINE(my_a, STEP1(x))
DEFINE(my_b, STEP2(x))
DEFINE(my_same_as_b, STEP2(x))
DEFINE(my_c, )
DEFINE(my_d, x = my_a(x) + my_b(x))
DEFINE(my_e, return my_same_as_b(x + 1))
#undef DEFINE
static my_function QUALIFIER my_all[] = {my_a, my_b, my_same_as_b, my_c, my_d, my_e};
static char *volatile my_displaced[] = {(char *)my_a + 1, (char *)my_b + 4096, (char *)my_d - 1};
static int my_compare(const void *left, const void *right) {
  word a = *(const word *)left, b = *(const word *)right;
  return (a > b) - (a < b);
}

static word my_run(word x) {
  my_function f = my_all[pick(x, 6)];
#if USE == 0
  word sorted[] = {(word)my_e, (word)my_d, (word)my_c, (word)my_same_as_b, (word)my_b, (word)my_a}, key = (word)f;
  qsort(sorted, 6, sizeof key, my_compare);
  f = *(my_function *)bsearch(&key, sorted, 6, sizeof key, my_compare);
#elif USE == 1
  word keys[16] = {0}, values[16], at;
  for (int i = 0; i < 6; i++) {
    for (at = (word)my_all[i] * 0x9e3779b97f4a7c15 >> 60; keys[at]; at = (at + 1) % 16) {}
    keys[at] = (word)my_all[i], values[at] = i;
  }
  for (at = (word)my_d * 0x9e3779b97f4a7c15 >> 60; keys[at] && keys[at] != (word)my_d; at = (at + 1) % 16) {}
  x += keys[at] ? values[at] : 99;
#elif USE == 2
  word tagged = opaque(x & 1 ? (word)my_a + 3 : (word)f | 5);
  x += tagged & 15;
  f = (my_function)(tagged & -16);
#elif USE == 3
  word distance = opaque((word)f - (word)my_b);
  f = (my_function)((char *)my_all[1] + distance);
#elif USE == 4
  static const long addends[] = {1, 4096, -1};
  unsigned which = pick(x, 3);
  f = (my_function)(my_displaced[which] - addends[which]);
#elif USE == 5
  f = (my_function)(opaque((word)f ^ (word)my_d) ^ (word)my_all[4]);
  x += (unsigned)opaque((word)f) == (unsigned)(word)my_a;
#else
  x += (word)f >= (word)my_d && (word)f < (word)my_d + 1;
  x += 2 * (2 > (word)f - (word)my_a);
#endif
  return f(x + (f == my_a) + 2 * (f == my_d) + 4 * (f == my_e));
}
