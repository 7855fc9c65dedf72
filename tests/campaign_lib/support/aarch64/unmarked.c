// Prints one line, and then dies of SIGILL if BTI is enforced.
#include <stdio.h>

static void marked(void) { puts("marked"), fflush(stdout); }
__attribute__((target("branch-protection=none"))) static void unmarked(void) { puts("unmarked"); }
static void (*volatile functions[])(void) = {marked, unmarked};

int main(void) {
  functions[0]();
  functions[1]();
  return 0;
}
