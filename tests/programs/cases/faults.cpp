// A signal handler throws from the faulting instruction, which is no call.
//@ compiler: gcc
//@ flags: -fnon-call-exceptions
//@ moved: divide
#include <csignal>
#include <cstdio>

extern "C" __attribute__((noinline, used)) int divide(volatile int *a, volatile int *b) {
  try {
    return *a > 5 ? *a / *b : *b % *a;
  } catch (int signal) {
    return -signal;
  }
}

int main() {
  struct sigaction action = {};
  action.sa_handler = [](int signal) { throw signal; };
  action.sa_flags = SA_NODEFER;
  sigaction(SIGFPE, &action, nullptr);
  sigaction(SIGSEGV, &action, nullptr);
  volatile int six = 6, zero = 0, *volatile nowhere = nullptr;
  std::printf("%d %d %d %d\n", divide(&six, &six), divide(&six, &zero), divide(&zero, &six), divide(&six, nowhere));
}
