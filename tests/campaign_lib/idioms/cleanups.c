// A thread ends by cancellation or pthread_exit, and each frame's cleanup must run.
//@ language: c c++
//@ flags: -pthread -fexceptions
//@ choose ENDING: 0 | 1 | 2
//@ choose ENDING: [gcc !c++] 3
//@ choose DEPTH: 0..4
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
static volatile word my_cleaned, my_ready, my_spins;
static void my_clean(void *depth) { my_cleaned = my_cleaned * 7 + (word)depth + 1; }

static APART void my_end(void) {
#if ENDING == 0
  pthread_exit(0);
#elif ENDING == 1
  for (my_ready = 1;;) pause();
#else
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
  for (my_ready = 1;; my_spins++)
    if (my_spins % 4096 == 0) sched_yield();
    else if (my_spins & 2) my_spins += 4;
#endif
}
static void (*volatile my_ending)(void) = my_end;

static APART void *my_descend(void *depth) {
  pthread_cleanup_push(my_clean, depth);
#if ENDING == 3
  // Where GCC lists one range from the call before this loop to the call after it, the loop has the cleanup too.
  if (depth) {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
    for (;;) my_ready |= 2;
  }
  for (my_ready = 1;;) pause();
#else
  if (depth) my_descend((char *)depth - 1);
  else my_ending();
#endif
  pthread_cleanup_pop(0);
  return 0;
}

static word my_run(word x) {
  static int calls;
  pthread_t thread;
  if (calls++ % 32) return x + 1;
  my_ready = 0;
  if (pthread_create(&thread, 0, my_descend, (void *)(word)DEPTH)) abort();
  if (ENDING) {
    while (!my_ready) usleep(20);
    pthread_cancel(thread);
  }
  pthread_join(thread, 0);
  return x + my_cleaned;
}
