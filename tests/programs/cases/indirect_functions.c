// IFUNC resolvers run before relocation ends, and their symbols stand for what they return.
//@ linker: bfd gold lld
//@ code: O2 O0 Os no-plt cet relr crel
//@ stays: chosen
#include <stdio.h>
#include <string.h>

static __attribute__((noinline, used)) int chosen(int x) { return x > 3 ? x * 7 : puts("small") < 0; }
static int (*resolve(void))(int) { return chosen; }
int dispatched(int) __attribute__((ifunc("resolve")));
static int private(int) __attribute__((ifunc("resolve")));
int (*volatile pointer)(int) = dispatched;

int main(int argc, char **argv) {
  printf("%d %d %d %d\n", dispatched(argc), private(5), pointer(6), pointer == dispatched);
  return strlen(argv[0]) == 0;
}
