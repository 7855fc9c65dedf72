// Asynchronous cancellation unwinds the stack from any instruction, added ones too. Here each thread steps through a
// loop and leaves from a signal handler, one instruction later than the last, and must land with its frame intact.
//@ architecture: x86-64
//@ flags: -pthread -fexceptions
//@ code: O2 cet
//@ moved: by_stack_pointer by_frame_pointer by_expression
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

// The frame holds 77 at the stack pointer, and rbx 55. The flags are live into several blocks.
#define SPINNER(name, describe_frame)                                                                                  \
  ".text; .globl " #name "; .hidden " #name "; .type " #name ", @function; " #name ": .cfi_startproc\n"                \
  ".cfi_personality 0x9b, personality; .cfi_lsda 0x1b, .L" #name "\n"                                                 \
  "push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16; mov %rsp, %rbp\n"                                         \
  "push %rbx; .cfi_def_cfa_offset 24; .cfi_offset %rbx, -24\n"                                                         \
  "push %r12; .cfi_def_cfa_offset 32; .cfi_offset %r12, -32\n"                                                         \
  "lea 32(%rsp), %rax; push %rax; .cfi_def_cfa_offset 40; push $77; .cfi_def_cfa_offset 48\n" describe_frame "\n"      \
  "mov $55, %ebx; xor %r12d, %r12d\n"                                                                                  \
  "1: call start_stepping\n"                                                                                           \
  "2: inc %r12d; mov %r12d, %eax; and $3, %eax; cmp $1, %eax; jb 3f; je 4f; call *leaf_pointer(%rip); jmp 2b\n"        \
  "3: jp 2b; 4: ja 2b; call *labs@GOTPCREL(%rip); test $4, %r12b; jz 2b; mov $39, %eax; syscall; jmp 2b\n"             \
  "5: endbr64; cmpq $77, (%rsp); jne 6f; cmp $55, %ebx; jne 6f; incl landed(%rip)\n"                                   \
  "6: mov %rax, %rdi; call _Unwind_Resume@PLT; ud2\n"                                                                  \
  "7: .cfi_endproc; .size " #name ", . - " #name "\n"                                                                  \
  ".section .gcc_except_table, \"a\", @progbits; .L" #name ": .byte 0xff, 0xff, 1; .uleb128 8f - 0f\n"                \
  "0: .uleb128 1b - " #name ", 5b - 1b, 5b - " #name ", 0, 5b - " #name ", 7b - 5b, 0, 0; 8: .text\n"

__asm__(SPINNER(by_stack_pointer, "")
        SPINNER(by_frame_pointer, ".cfi_def_cfa %rbp, 16")
        // As OpenSSL has it: the CFA is the word at 8(%rsp).
        SPINNER(by_expression, ".cfi_escape 0x0f, 3, 0x77, 8, 0x06")
        ".type start_stepping, @function; start_stepping: .cfi_startproc\n"
        "pushf; .cfi_def_cfa_offset 16; orl $0x100, (%rsp); popf; .cfi_def_cfa_offset 8; ret\n"
        ".cfi_endproc; .size start_stepping, . - start_stepping\n"
        // Its CFA is in the register that probes like to borrow.
        ".type leaf, @function; leaf: .cfi_startproc; endbr64; mov %rsp, %rax; .cfi_def_cfa_register %rax\n"
        "test $4, %r12b; jz 1f; js 1f; mov %rax, %rdx; 1: setz %cl; .cfi_def_cfa_register %rsp; ret\n"
        ".cfi_endproc; .size leaf, . - leaf\n"
        ".data; .balign 8; personality: .quad __gcc_personality_v0; leaf_pointer: .quad leaf; .text\n");

typedef void *Spinner(void *);
__attribute__((visibility("hidden"))) Spinner by_stack_pointer, by_frame_pointer, by_expression;
__attribute__((visibility("hidden"), used)) int landed;
static volatile int steps_left;

static void on_step(int signal) {
  if (--steps_left == 0)
    pthread_exit(NULL);
}

int main(void) {
  enum { STEPS = 400 };
  Spinner *spinners[] = {by_stack_pointer, by_frame_pointer, by_expression};
  signal(SIGTRAP, on_step);
  for (int kind = 0; kind < 3; kind++)
    for (int steps = 1; steps <= STEPS; steps++) {
      pthread_t thread;
      steps_left = steps;
      pthread_create(&thread, NULL, spinners[kind], NULL);
      pthread_join(thread, NULL);
    }
  printf("%d\n", landed);
  return landed != 3 * STEPS;
}
