// The variable that holds a table's address is changed behind the function's back.
//@ language: c c++
//@ choose FORM: DISTANCES | CONSTANT
//@ choose WAY: PASSED | STORED | WRITTEN
//@ choose TIMES: 1 | 3
#if FORM == DISTANCES
typedef const int *my_table;
#else
typedef void *const *my_table;
#endif
static my_table *volatile my_slot;
static APART void my_change(my_table *slot, my_table other, int now) { if (now) *(slot ? slot : my_slot) = other; }

static APART word my_choose(word x, unsigned index, int now) {
#if FORM == DISTANCES
  static const int first[] = {0, (int)((char *)&&b - (char *)&&a)};
  static const int second[] = {(int)((char *)&&c - (char *)&&a), (int)((char *)&&d - (char *)&&a)};
#else
  static void *const first[] = {&&a, &&b}, *const second[] = {&&c, &&d};
#endif
  my_table table = first;
  int left = TIMES;
again:
#if WAY == PASSED
  my_change(&table, second, now);
#else
  my_slot = &table;
#if WAY == STORED
  my_change(0, second, now);
#else
  if (now) *my_slot = second;
#endif
#endif
#if FORM == DISTANCES
  goto *(void *)((char *)&&a + table[index++ & 1]);
#else
  goto *table[index++ & 1];
#endif
a: STEP1(x); goto done;
b: STEP2(x); goto done;
c: STEP3(x); goto done;
d: STEP4(x);
done:
  if (--left) goto again;
  my_slot = 0;
  return x;
}

static word my_run(word x) { return my_choose(x, x >> 9, pick(x, 2)); }
