// A child forbids itself to open files, and then calls functions, starts a thread or forks.
//@ flags: -pthread
//@ choose THEN: 0 | 1 | 2
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
static APART void *my_work(void *argument) {
  word x = (word)argument;
  STEP1(x);
  return (void *)seldom(x);
}

static int my_status(pid_t child) {
  int status;
  if (waitpid(child, &status, 0) != child) abort();
  return WIFEXITED(status) ? WEXITSTATUS(status) : 200 + WTERMSIG(status);
}

static APART int my_confined(word x) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_open, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
  };
  struct sock_fprog filter = {5, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 199;
  void *result = my_work((void *)x);
#if THEN == 1
  pthread_t thread;
  if (!pthread_create(&thread, 0, my_work, result)) pthread_join(thread, &result);
#elif THEN == 2
  pid_t child = fork();
  if (!child) _exit((word)my_work(result) & 127);
  return my_status(child);
#endif
  return (word)result & 127;
}

static word my_run(word x) {
  static int calls;
  if (calls++) return x + 1;
  pid_t child = fork();
  if (!child) _exit(my_confined(x));
  return x + my_status(child);
}
