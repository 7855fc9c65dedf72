// Two threads in the same branchy code: the worst case for counters that threads share.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

enum { KEYS = 4096 };
static unsigned rounds;

__attribute__((noinline)) static void sort(uint32_t *keys, int count) {
  if (count < 2)
    return;
  uint32_t pivot = keys[count / 2];
  int low = 0, high = count - 1;
  while (low <= high) {
    while (keys[low] < pivot)
      low++;
    while (keys[high] > pivot)
      high--;
    if (low <= high) {
      uint32_t held = keys[low];
      keys[low++] = keys[high];
      keys[high--] = held;
    }
  }
  sort(keys, high + 1);
  sort(keys + low, count - low);
}

static void *work(void *seed) {
  uint32_t keys[KEYS], state = (uintptr_t)seed;
  uintptr_t medians = 0;
  for (unsigned round = 0; round < rounds; round++) {
    for (int i = 0; i < KEYS; i++)
      keys[i] = state = state * 1664525 + 1013904223;
    sort(keys, KEYS);
    medians += keys[KEYS / 2];
  }
  return (void *)medians;
}

int main(void) {
  pthread_t other;
  if (scanf("%u", &rounds) != 1 || pthread_create(&other, NULL, work, (void *)1))
    return 1;
  void *mine = work((void *)2), *theirs;
  pthread_join(other, &theirs);
  printf("%p %p\n", mine, theirs);
  return 0;
}
