// A table is not always the one that the code seems to read, and a case may read what the jump left in a register.
//@ architecture: x86-64
//@ code: O2 O0 Os cet
//@ moved: through_slot swapped_by_callee reads_its_address
#include <stdio.h>
#define KEEP __attribute__((noinline, used))
#define BEGIN(name) ".globl " #name "; .hidden " #name "; .type " #name ", @function; " #name ": .cfi_startproc; endbr64\n"
#define END(name) ".cfi_endproc; .size " #name ", . - " #name "\n"

KEEP void pick(const int **table, const int *other, int swaps) {
  if (swaps) *table = other;
  __asm__ volatile("" ::: "memory");
}

KEEP int through_slot(unsigned index, int swaps) {
  static const int first[] = {&&a - &&a, &&b - &&a}, second[] = {&&c - &&a, &&d - &&a};
  const int *table = first;
  pick(&table, second, swaps);
  goto *(&&a + table[index & 1]);
a: return 10;
b: return 20;
c: return 30;
d: return 40;
}

__asm__(".text\n"
        // The callee doesn't keep rbx.
        BEGIN(other_table) "test %esi, %esi; jz 1f; lea .Lsecond(%rip), %rbx; 1: ret\n" END(other_table)
        BEGIN(swapped_by_callee) "push %rbx; .cfi_adjust_cfa_offset 8; lea .Lfirst(%rip), %rbx; call other_table\n"
        "and $1, %edi; movslq (%rbx, %rdi, 4), %rax; add %rbx, %rax; notrack jmp *%rax\n"
        ".Lcase1: mov $1, %eax; jmp 1f; .Lcase2: mov $2, %eax; jmp 1f; .Lcase3: mov $3, %eax; jmp 1f; .Lcase4: mov $4, %eax\n"
        "1: pop %rbx; .cfi_adjust_cfa_offset -8; ret\n" END(swapped_by_callee)
        // One case returns its own address less the table's, and the other the entry itself.
        BEGIN(reads_its_address) "lea .Lthird(%rip), %rdx; and $1, %edi; movslq (%rdx, %rdi, 4), %rcx\n"
        "lea (%rdx, %rcx), %rax; notrack jmp *%rax\n"
        ".Lcase5: sub %rdx, %rax; sub (%rdx), %eax; ret; .Lcase6: mov %ecx, %eax; sub 4(%rdx), %eax; ret\n" END(reads_its_address)
        ".section .rodata; .balign 4\n"
        ".Lfirst: .long .Lcase1 - .Lfirst, .Lcase2 - .Lfirst; .Lsecond: .long .Lcase3 - .Lsecond, .Lcase4 - .Lsecond\n"
        ".Lthird: .long .Lcase5 - .Lthird, .Lcase6 - .Lthird; .text");
int swapped_by_callee(int index, int swaps), reads_its_address(int index);

int main(void) {
  for (volatile int run = 0; run < 4; run++)
    printf("%d %d %d\n", through_slot(run, run / 2), swapped_by_callee(run, run / 2), reads_its_address(run));
}
