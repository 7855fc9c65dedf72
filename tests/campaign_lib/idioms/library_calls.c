// Calls through the PLT and through pointers to the C library, an IFUNC, thread-local data, and vector loops.
//@ choose MODEL: "global-dynamic" | "local-dynamic" | "initial-exec"
//@ choose RESOLVED: 0 | 1
#include <string.h>
static __thread word my_local __attribute__((tls_model(MODEL))) = 5;
static size_t (*volatile my_measure)(const char *) = strlen;
static APART word my_chosen(word x) { STEP1(x); return x + my_local++; }
#if RESOLVED
static void *my_resolve(void) { return my_chosen; }
word my_indirect(word) __attribute__((ifunc("my_resolve")));
#else
word my_indirect(word) __attribute__((alias("my_chosen")));
#endif
static word (*volatile my_pointer)(word) = my_indirect;
static APART int my_tail(const char *a, const char *b) { return strcmp(a, b); }

static word my_run(word x) {
  char text[40], copy[40];
  float numbers[32], sum = 0;
  snprintf(text, sizeof text, "%lu", x >> pick(x, 40));
  memcpy(copy, text, my_measure(text) + 1);
  for (int i = 0; i < 32; i++) numbers[i] = (x >> i & 15) * 0.5f;
  for (int i = 0; i < 32; i++) sum += numbers[i] * numbers[31 - i];
  x += (my_measure == strlen) + !my_tail(text, copy) + (word)sum;
  return my_indirect(x) + my_pointer(x + strtoul(copy, 0, 10));
}
