// Every model of thread-local storage. The linker relaxes these sequences, and keeps relocations for the old ones.
//@ flags: -pthread
//@ link: pie no-pie shared
//@ x86-64 only: -mtls-dialect=gnu2
//@ each: -ftls-model=global-dynamic | -mtls-dialect=gnu2 | -ftls-model=initial-exec
//@ library: -fno-lto
//@ stays: in_library in_program
#include <pthread.h>
#include <stdio.h>
#define KEEP __attribute__((noinline, used))
int in_library(int);

#ifdef LIBRARY
__thread int exported = 5;
static __thread int first = 1, second = 2;

KEEP int in_library(int x) {
  if (x & 1)
    first += exported++;
  else
    second *= x;
  return first + second;
}
#else
extern __thread int exported;
__thread int own = 3;
static __thread int zeroed[100];

KEEP int in_program(int x) {
  if (x > 2)
    zeroed[x] += own++ + exported;
  return zeroed[3] + in_library(x);
}

static void *work(void *unused) {
  for (int x = 0; x < 6; x++)
    printf("%d\n", in_program(x));
  return 0;
}

int main(void) {
  pthread_t thread;
  work(0);
  pthread_create(&thread, 0, work, 0);
  return pthread_join(thread, 0);
}
#endif
