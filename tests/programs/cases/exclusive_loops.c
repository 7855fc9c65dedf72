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

// The way from the load to the store leaves the function, and comes back or ends in another.
#define BEGIN(name) ".type " #name ", @function; " #name ": .cfi_startproc\n"
#define END(name) ".cfi_endproc; .size " #name ", . - " #name "\n"
__asm__(".text\n"
        BEGIN(leaves) "bti c; 1: ldxr x1, [x0]; tbnz x1, #0, aside; 2: add x1, x1, #1; stxr w2, x1, [x0]; cbnz w2, 1b; ret\n" END(leaves)
        BEGIN(aside) "add x1, x1, #2; b 2b\n" END(aside)
        BEGIN(starts) "bti c; 1: ldxr x1, [x0]; add x1, x1, #1; b finishes\n" END(starts)
        BEGIN(finishes) "stxr w2, x1, [x0]; cbnz w2, 1b; ret\n" END(finishes));
__attribute__((visibility("hidden"))) void leaves(long *), starts(long *);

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
  for (int round = 0; round < 5; round++) leaves(&total), starts(&total), leaves(&total);
  printf("%ld %ld\n", total, greatest);
}
