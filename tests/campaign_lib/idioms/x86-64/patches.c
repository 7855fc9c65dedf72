// A table in a section of its own lists places that the program patches, as kernels do for static keys.
//@ choose SECTION: __jump_table | my_sites | __patch_sites
//@ choose ACCESS: "aw" | "aw" | "a"
//@ choose FORM: 0 | 1 | 2 | 3
//@ choose FORM: [no-pie static] 4
//@ choose PAST: 0 | 0 | 1 | 5
//@ choose IMMEDIATE: 0 | 1
#include <sys/mman.h>
#if FORM == 0
#undef ACCESS
#define ACCESS "aw"
#define ENTRY(place) ".quad " place "\n"
typedef long my_entry;
#elif FORM == 1
#define ENTRY(place) ".long " place " - .\n"
typedef int my_entry;
#elif FORM == 2
#define ENTRY(place) ".quad " place " - .\n"
typedef long my_entry;
#elif FORM == 3
#define ENTRY(place) ".long " place " - . - 4\n"
typedef int my_entry;
#else
#define ENTRY(place) ".long " place "\n"
typedef int my_entry;
#endif
#define LIST(place, target) \
  ".pushsection " TEXT(SECTION) ", \"" ACCESS "\"\n.balign 8\n" ENTRY(place " + " TEXT(PAST)) ENTRY(target) ".popsection"
extern const my_entry my_start[] __asm__("__start_" TEXT(SECTION)), my_stop[] __asm__("__stop_" TEXT(SECTION));

static inline __attribute__((always_inline)) word my_site(word x) {
#if IMMEDIATE
  unsigned value;
  __asm__ volatile("1: .byte 0xb8, 1, 0, 0, 0\n" LIST("1b", "1b") : "=a"(value));
  return x * value;
#else
  __asm__ goto("1: .byte 0x0f, 0x1f, 0x44, 0, 0\n" LIST("1b", "%l0") :::: on);
  return x + 1;
on:
  STEP1(x);
  return x;
#endif
}
#undef ENTRY
#undef LIST
static APART word my_at_entry(word x) { return my_site(x); }
static APART word my_in_loop(word x) {
  for (int i = x & 3; i >= 0; i--) x = x & 4 ? my_site(x) : opaque(x + i);
  return x;
}

static char *my_place(const my_entry *entry) {
  return (char *)((FORM == 0 || FORM == 4 ? 0 : (word)entry) + *entry + (FORM == 3 ? 4 : 0));
}

static APART void my_patch(int on) {
  for (const my_entry *entry = my_start; entry < my_stop; entry += 2) {
    char *place = my_place(entry) - PAST, *page = (char *)((word)place & -4096);
    int operand = IMMEDIATE ? 3 + 2 * on : on ? my_place(entry + 1) - place - 5 : 0;
    if (mprotect(page, place + 5 - page, PROT_READ | PROT_WRITE | PROT_EXEC)) abort();
    place[0] = IMMEDIATE ? 0xb8 : 0xe9;
    __builtin_memcpy(place + 1, &operand, 4);
  }
}

static word my_run(word x) {
  if (x % 16 == 0) my_patch(x >> 4 & 1);
  return my_at_entry(x) + my_in_loop(x);
}
