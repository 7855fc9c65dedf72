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
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *in_thread(void *rounds) { return ticks(1000 * (long)rounds), NULL; }
static void on_signal(int number) { ticks(1000); }

static void threads(long rounds) {
  pthread_t all[4];
  for (int i = 0; i < 4; i++) pthread_create(&all[i], NULL, in_thread, (void *)rounds);
  for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
}

// From here on, any other system call kills the process.
#define ALLOW_ONLY(...) allow_only((int[]){__VA_ARGS__, SYS_wait4, SYS_exit_group, -1})
static void allow_only(const int *calls) {
  struct sock_filter steps[64] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)}, *next = steps + 1;
  for (; *calls >= 0; calls++) {
    *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, *calls, 0, 1);
    *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  }
  *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
  struct sock_fprog filter = {next - steps, steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) abort();
}

static void in_child(int count) {
  int status;
  if (syscall(SYS_fork) == 0) ticks(count), _exit(0);
  if (wait(&status) < 0 || status != 0) _exit(1);
}

int main(int count, char **arguments) {
#define IF(how) if (count > 1 && !strcmp(arguments[1], how))
  IF("sandboxed-threads") {
    ALLOW_ONLY(SYS_clone, SYS_clone3, SYS_exit, SYS_futex, SYS_mmap, SYS_mprotect, SYS_madvise, SYS_brk, SYS_getrandom,
               SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_set_robust_list, SYS_rseq);
    threads(500);
  }
  IF("sandboxed-children") {
    ALLOW_ONLY(SYS_fork);
    for (int i = 0; i < 200; i++) in_child(1000);
  }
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
