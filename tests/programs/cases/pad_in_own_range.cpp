// Unoptimized, Clang puts a landing pad inside the range of calls that leads to it, so a probe there has that pad too.
//@ compiler: clang
//@ code: O0
//@ link: pie
//@ layout: trained
//@ flags: -pthread
//@ moved: descend
#include <pthread.h>
#include <stdio.h>

static void clean(void *depth) { printf("%ld\n", (long)depth); }
static void end() { pthread_exit(0); }
static void (*volatile ending)() = end;

extern "C" void *descend(void *depth) {
  pthread_cleanup_push(clean, depth);
  if (depth) descend((char *)depth - 1);
  else ending();
  pthread_cleanup_pop(0);
  return 0;
}

int main() {
  pthread_t thread;
  pthread_create(&thread, 0, descend, (void *)3);
  pthread_join(thread, 0);
}
