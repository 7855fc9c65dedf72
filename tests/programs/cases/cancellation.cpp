// pthread_cancel and pthread_exit unwind by force, the first from a signal handler's frame.
//@ x86-64 only: gold
//@ flags: -pthread
//@ moved: waits leaves
#include <cstdio>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>
#define KEEP extern "C" __attribute__((noinline, used))

static sem_t started;
struct Noisy {
  const char *text;
  ~Noisy() { std::puts(text); }
};

KEEP void *waits(void *) {
  Noisy noisy{"cancelled"};
  sem_post(&started);
  for (;;)
    pause();
}

KEEP void *leaves(void *result) {
  Noisy noisy{"left"};
  try {
    pthread_exit(result);
  } catch (...) {
    std::puts("passing");
    throw;
  }
}

int main() {
  pthread_t thread;
  void *first, *second;
  sem_init(&started, 0, 0);
  pthread_create(&thread, nullptr, waits, nullptr);
  sem_wait(&started);
  usleep(10000);
  pthread_cancel(thread);
  pthread_join(thread, &first);
  pthread_create(&thread, nullptr, leaves, &thread);
  pthread_join(thread, &second);
  return first != PTHREAD_CANCELED || second != &thread;
}
