// Hand-written code may keep anything anywhere: here every register, the flags and the red zone are live across an
// indirect jump to a function, an indirect call, a return and a system call. One thread unmaps its own stack.
//@ architecture: x86-64
//@ code: O2 cet
//@ flags: -pthread
//@ moved: fills continues passes_through
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#define BEGIN(name) ".globl " #name "; .hidden " #name "; .type " #name ", @function; " #name ": .cfi_startproc; endbr64\n"
#define END(name) ".cfi_endproc; .size " #name ", . - " #name "\n"
#define EACH_REGISTER(action) ".set n, 0; .irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n" action "; .set n, n + 1; .endr\n"
#define EACH_WORD(action) ".set n, 1; .rept 16\n" action "; .set n, n + 1; .endr\n"

__asm__(".text\n"
        BEGIN(fills) "push %rdi; .cfi_adjust_cfa_offset 8; popf; .cfi_adjust_cfa_offset -8\n"
        EACH_REGISTER("mov $100 + n, %\\r") EACH_WORD("movq $n, -8 * n(%rsp)") "jmp *pointers(%rip)\n" END(fills)
        BEGIN(continues) EACH_WORD("movq -8 * n(%rsp), %xmm0; movq %xmm0, seen + 8 * (9 + n)(%rip)")
        "call *pointers + 8(%rip)\n"
        EACH_REGISTER("mov %\\r, seen + 8 * n(%rip)")
        "mov $39, %edi; xchg %edi, %eax; syscall\n"
        "pushf; .cfi_adjust_cfa_offset 8; pop seen + 72(%rip); .cfi_adjust_cfa_offset -8; cld; ret\n" END(continues)
        BEGIN(passes_through) "jc 1f; lea 1000(%rdx), %rdx; 1: jo 2f; lea 1000(%rsi), %rsi; 2: ret\n" END(passes_through)
        BEGIN(unmaps_stack) "lea 4096(%rdi), %rsp; mov $4096, %esi; mov $11, %eax; syscall\n"
        "xor %edi, %edi; mov $60, %eax; syscall; ud2\n" END(unmaps_stack)
        ".data; .balign 8; pointers: .quad continues, passes_through; .text\n");

__attribute__((visibility("hidden"))) void fills(long flags), *unmaps_stack(void *page);
__attribute__((visibility("hidden"), used)) long seen[26];

int main(void) {
  // Carry, parity, adjust, zero, sign, direction and overflow.
  static const long flags[] = {0, 1, 4, 0x10, 0x40, 0x80, 0x400, 0x800, 0xcd5};
  for (int i = 0; i < 9; i++) {
    fills(flags[i]);
    for (int j = 0; j < 26; j++)
      printf("%lx ", seen[j]);
    puts("");
  }
  pthread_t thread;
  pthread_create(&thread, NULL, unmaps_stack, mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  pthread_join(thread, NULL);
}
