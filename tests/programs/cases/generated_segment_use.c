// Only code that the program generates uses gs, which an instrumented copy must then leave to it.
//@ architecture: x86-64
//@ link: pie no-pie static
//@ code: O2 O0
//@ layout: trained
#include <asm/prctl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
  static long memory[4] = {42};
  void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(code, "\x65\x48\x8b\x04\x25\0\0\0\0\xc3", 10); // mov %gs:0, %rax; ret
  syscall(SYS_arch_prctl, ARCH_SET_GS, memory);
  printf("%ld\n", ((long (*)(void))code)());
}
