// Warms up, then serves in two workers. It takes its orders from files: `go` starts the serving.
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

volatile unsigned sink;
__attribute__((noinline)) void warm_up(unsigned x) { if (x % 3) sink += x; }
__attribute__((noinline)) void serve(unsigned x) { if (x % 5) sink ^= x; }

int main(int count, char **words) {
  const char *mode = count > 1 ? words[1] : "";
  if (!strcmp(mode, "daemon") && daemon(1, 1)) return 1;
  for (unsigned x = 0; x < 100000; x++) warm_up(x);
  if (!strcmp(mode, "waiting")) {
    close(creat("warm", 0644));
    while (access("go", F_OK)) usleep(1000);
  }
  int child = fork();
  for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 4 || !strcmp(mode, "endless");)
    for (unsigned x = 0; x < 100000; x++) serve(x);
  if (child) wait(0);
}
