// Uses memory in the way that its argument names. Only `show` prints what `--huge-heap` may change.
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef PIECES
#define PIECES 300
#endif
#define MIB (1ul << 20)
#define PLAIN (MAP_PRIVATE | MAP_ANONYMOUS)

static char *map(size_t size) {
  char *memory = mmap(0, size, PROT_READ | PROT_WRITE, PLAIN, -1, 0);
  assert(memory != MAP_FAILED);
  return memory;
}

static const char *pages_at(void *address) {
  char line[512];
  int is_there = 0, is_huge = 0;
  FILE *maps = fopen("/proc/self/smaps", "r");
  for (unsigned long start, end; fgets(line, sizeof line, maps);)
    if (sscanf(line, "%lx-%lx ", &start, &end) == 2) is_there = (unsigned long)address - start < end - start;
    else if (is_there && !strncmp(line, "VmFlags:", 8)) is_huge = strstr(line, " hg") != 0;
  fclose(maps);
  return is_huge ? "huge" : "small";
}

static void show(void) {
  char *first = malloc(100), *last = 0;
  for (int i = 0; i < 20000; i++) last = malloc(1000);
  char *stack = mmap(0, MIB, PROT_READ | PROT_WRITE, PLAIN | MAP_STACK, -1, 0);
  printf("%s %s %s %s\n", pages_at(first), pages_at(last), pages_at(map(MIB)), pages_at(stack));
}

// The threads ask for more than the pool has, and each piece must be fresh and theirs alone.
static void *take_pieces(void *mark) {
  void **pieces[PIECES];
  for (int i = 0; i < PIECES; i++) {
    pieces[i] = (void **)map(MIB / 2);
    assert(!pieces[i][0] && !pieces[i][MIB / 16 - 1]);
    pieces[i][0] = pieces[i][MIB / 16 - 1] = (char *)mark + i;
    free(malloc(i * 1000));
  }
  for (int i = 0; i < PIECES; i++) {
    assert(pieces[i][0] == (char *)mark + i && pieces[i][MIB / 16 - 1] == (char *)mark + i);
    assert(!munmap(pieces[i], MIB / 2));
  }
  return 0;
}

static void threads_and_forks(void) {
  pthread_t threads[3];
  int child = fork(), status = 0;
  for (long i = 0; i < 3; i++) pthread_create(threads + i, 0, take_pieces, (void *)(i << 20));
  for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
  if (!child) _exit(0);
  assert(wait(&status) == child && !status);
}

static void odd_calls(void) {
  assert(mmap(0, MIB, PROT_READ | PROT_WRITE, PLAIN, -1, 1) == MAP_FAILED && errno == EINVAL);
  assert(mmap(0, -MIB, PROT_READ | PROT_WRITE, PLAIN, -1, 0) == MAP_FAILED && errno == ENOMEM);
  assert((unsigned long)map(MIB + 1) % 4096 == 0 && (unsigned long)map(MIB) % 4096 == 0);
  char *piece = map(MIB), *next = map(MIB);
  assert(mmap(piece, MIB, PROT_READ | PROT_WRITE, PLAIN | MAP_FIXED, -1, 0) == piece);
  *piece = *next = 7;
  piece = mremap(piece, MIB, 4 * MIB, MREMAP_MAYMOVE);
  assert(*piece == 7 && !piece[MIB] && *next == 7);
  char *own = sbrk(MIB);
  assert(own != (char *)-1);
  memset(own, 1, MIB);
  for (int i = 0; i < 40; i++) assert(!((char *)calloc(10, MIB))[MIB]);
  assert(own[0] && own[MIB - 1]);
}

// Room that is reserved but not used would make the second step fail.
static void limit(int resource) {
  struct rlimit most = {200 * MIB, 200 * MIB};
  assert(!(resource == RLIMIT_AS ? setrlimit(resource, &most) : prlimit(0, resource, &most, 0)));
  for (int i = 0; i < 100; i++) map(MIB);
  assert(!malloc(150 * MIB));
}

// No hook sees a limit that is set so, as none sees one that a library sets.
static void unseen_limit(int starts_thread) {
  pthread_t thread;
  assert(!syscall(SYS_prlimit64, 0, RLIMIT_AS, &(struct rlimit){200 * MIB, 200 * MIB}, 0));
  if (starts_thread) assert(!pthread_create(&thread, 0, (void *(*)(void *))strdup, "") && !pthread_join(thread, 0));
  else map(4096);
}

int main(int count, char **words, char **environment) {
  assert(count == 2 && errno == 0);
  if (!strcmp(words[1], "show")) show();
  else if (!strcmp(words[1], "threads")) threads_and_forks();
  else if (!strcmp(words[1], "odd")) odd_calls();
  else if (!strcmp(words[1], "addresses")) limit(RLIMIT_AS);
  else if (!strcmp(words[1], "data")) limit(RLIMIT_DATA);
  else if (!strcmp(words[1], "unseen-thread")) unseen_limit(1);
  else if (!strcmp(words[1], "unseen-map")) unseen_limit(0);
  else
    for (printf("%d\n", dup(0)); *environment; environment++) puts(*environment);
  return 0;
}
