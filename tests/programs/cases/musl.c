// Another C library, with its own loader and start-up code.
//@ architecture: x86-64
//@ compiler: gcc
//@ linker: bfd
//@ link: pie static
//@ code: O2 O0 cet
//@ build: musl-gcc -O2 $LINK $SOURCE -o app
//@ moved: main
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static __thread int own = 4;
static int compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }
static void *work(void *values) {
  qsort(values, own, sizeof(int), compare);
  return 0;
}

int main(void) {
  int values[] = {3, 9, 1, 4};
  pthread_t thread;
  pthread_create(&thread, 0, work, values);
  pthread_join(thread, 0);
  printf("%d %d %e\n", values[0], values[3], strtod("1.5e9", 0));
}
