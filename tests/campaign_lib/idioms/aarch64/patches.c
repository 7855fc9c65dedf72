// A table in a section of its own lists instructions that the program patches, as kernels do for static keys.
//@ choose SECTION: __jump_table | my_sites | __patch_sites
//@ choose FORM: 0 | 1 | 2
//@ choose IMMEDIATE: 0 | 1
#include <sys/mman.h>
#if FORM == 0
#define ENTRY(place) ".quad " place "\n"
typedef long my_entry;
#elif FORM == 1
#define ENTRY(place) ".long " place " - .\n"
typedef int my_entry;
#else
#define ENTRY(place) ".quad " place " - .\n"
typedef long my_entry;
#endif
#define LIST(place, target) ".pushsection " TEXT(SECTION) ", \"aw\"\n.balign 8\n" ENTRY(place) ENTRY(target) ".popsection"
extern const my_entry my_start[] __asm__("__start_" TEXT(SECTION)), my_stop[] __asm__("__stop_" TEXT(SECTION));

static inline __attribute__((always_inline)) word my_site(word x) {
#if IMMEDIATE
  word value;
  __asm__ volatile("1: mov %0, 1\n" LIST("1b", "1b") : "=r"(value));
  return x * value;
#else
  __asm__ goto("1: nop\n" LIST("1b", "%l0") :::: on);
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

static unsigned *my_place(const my_entry *entry) { return (unsigned *)((FORM ? (word)entry : 0) + *entry); }

static APART void my_patch(int on) {
  const unsigned move = 0xd2800000, jump = 0x14000000, nop = 0xd503201f;
  for (const my_entry *entry = my_start; entry < my_stop; entry += 2) {
    unsigned *place = my_place(entry);
    if (mprotect((void *)((word)place & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC)) abort();
    if (IMMEDIATE) *place = move | (3 + 2 * on) << 5 | (*place & 31);
    else *place = on ? jump | ((my_place(entry + 1) - place) & 0x3ffffff) : nop;
    __builtin___clear_cache((char *)place, (char *)(place + 1));
  }
}

static word my_run(word x) {
  if (x % 16 == 0) my_patch(x >> 4 & 1);
  return my_at_entry(x) + my_in_loop(x);
}
