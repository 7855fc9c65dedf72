// ticks HOW: calls `tick` in rounds of 1,000, directly and through a pointer, in the way that HOW names.
// With -DLIBRARY it is only the part that ticks, and with -DUSES_LIBRARY only the rest.

void ticks(int count);

#ifndef USES_LIBRARY
static _Thread_local volatile int sink;
static __attribute__((noipa)) void tick(int number) { sink = number; }
static void (*volatile pointer)(int) = tick;

__attribute__((noipa)) void ticks(int count) {
  for (int i = 0; i < count; i++) {
    if (i % 4) tick(i);
    else pointer(-i);
  }
}
#endif

#ifndef LIBRARY
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *in_thread(void *rounds) { return ticks(1000 * (long)rounds), NULL; }
static void on_signal(int number) { ticks(1000); }

static void threads(long rounds) {
  pthread_t all[4];
  for (int i = 0; i < 4; i++) pthread_create(&all[i], NULL, in_thread, (void *)rounds);
  for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
}

int main(int count, char **arguments) {
#define IF(how) if (count > 1 && !strcmp(arguments[1], how))
  ticks(1000);
  IF("_exit") _exit(0);
  IF("abort") abort();
  IF("kill") raise(SIGKILL);
  IF("exec") execl(arguments[0], arguments[0], NULL);
  IF("vfork") {
    if (vfork() == 0) _exit(execl(arguments[0], arguments[0], NULL));
  }
  IF("signal") signal(SIGUSR1, on_signal), raise(SIGUSR1);
  IF("threads") threads(500);
  IF("waves") for (int i = 0; i < 50; i++) threads(1);
  IF("fork") {
    fork(), fork();
    ticks(500000);
  }
  IF("daemon") {
    for (int descriptor = 3; descriptor < 64; descriptor++) close(descriptor);
    if (chdir("/") == 0 && fork() == 0) threads(1);
  }
  IF("serve") do puts("ready"), fflush(stdout); while (getchar() != EOF && (ticks(1000), 1));
  IF("long") ticks(100000000);
  while (wait(NULL) > 0) {}
  return 0;
}
#endif
