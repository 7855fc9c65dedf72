// work ROUNDS: branchy arithmetic. `work ROUNDS family` also does it in a thread, in a forked child
// and in a child that execs, each in a function of its own.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static long rounds;
static volatile unsigned long sink;

__attribute__((noinline)) unsigned long step(unsigned long value) {
    if (value % 3 == 0) sink++;
    return value * 5 + 1;
}

#define SPINNER(name)                                              \
    __attribute__((noinline)) void *name(void *unused) {           \
        unsigned long value = __LINE__;                            \
        for (long round = 0; round < rounds; round++) {            \
            value = step(value);                                   \
            for (unsigned n = value >> 62; n > 0; n--) sink += n;  \
        }                                                          \
        return unused;                                             \
    }

SPINNER(in_main)
SPINNER(in_thread)
SPINNER(in_fork)

int main(int argc, char **argv) {
    rounds = atol(argv[1]);
    if (argc == 2) {
        in_main(NULL);
        return 0;
    }
    if (fork() == 0) _exit(in_fork(NULL) != NULL);
    if (fork() == 0) _exit(execl(argv[0], argv[0], argv[1], NULL));
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    while (wait(NULL) > 0) {}
    puts("done");
    return 0;
}
