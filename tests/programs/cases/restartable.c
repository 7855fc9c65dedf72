// The kernel knows an rseq critical section by its addresses, and checks the four bytes before its abort handler.
//@ architecture: x86-64
//@ link: pie no-pie static shared
//@ code: O2 O0 cet relr
//@ alone: increment listed_by_address
#include <stdio.h>
#include <sys/rseq.h>

__attribute__((noinline, used)) int increment(long *counter) {
  struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
  __asm__ goto(".pushsection __rseq_cs, \"aw\"; .balign 32; 3: .long 0, 0; .quad 1f, 2f - 1f, 4f; .popsection\n"
               "lea 3b(%%rip), %%rax; mov %%rax, %0\n"
               "1: mov %1, %%rax; inc %%rax; mov %%rax, %1\n"
               "2: jmp 5f\n"
               ".byte 0x0f, 0xb9, 0x3d; .long 0x53053053\n"
               "4: jmp %l[aborted]\n"
               "5:" ::"m"(area->rseq_cs), "m"(*counter) : "rax", "memory", "cc" : aborted);
  return 1;
aborted:
  return 0;
}

int main(void) {
  long counter = 0;
  for (int done = 0; done < 1000000;)
    done += increment(&counter);
  printf("%ld\n", counter);
}
