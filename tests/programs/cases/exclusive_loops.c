// No probe may come between an exclusive load and its store, which the verifier checks, as QEMU would let it pass.
//@ architecture: aarch64
//@ link: pie shared
//@ code: O2 O0 cet
//@ evidence: symbols
//@ flags: -pthread -mno-outline-atomics
//@ stays: [!O0] work
#include <pthread.h>
#include <stdio.h>

static long total, greatest;

__attribute__((noinline)) void *work(void *unused) {
  for (int round = 0; round < 20000; round++) {
    long mine = __atomic_add_fetch(&total, 1, __ATOMIC_SEQ_CST), seen = __atomic_load_n(&greatest, __ATOMIC_RELAXED);
    while (seen < mine && !__atomic_compare_exchange_n(&greatest, &seen, mine, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {}
  }
  return 0;
}

int main(void) {
  pthread_t other;
  pthread_create(&other, 0, work, 0);
  work(0);
  pthread_join(other, 0);
  printf("%ld %ld\n", total, greatest);
}
