// A second check rules out the last index, so the table is shorter than its bound. The word after it is no case.
//@ architecture: x86-64
//@ link: pie no-pie shared
//@ code: O2
//@ moved: pick other
#include <stdio.h>

int pick(unsigned), other(void);
__asm__(".text\n"
        ".type pick, @function\npick: .cfi_startproc\n"
        "  mov %edi, %edi; cmp $2, %edi; ja 3f\n"
        "  mov $3, %eax; bt %rdi, %rax; jnc 3f\n"
        "  lea 4f(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax\n"
        "1: mov $10, %eax; ret\n"
        "2: mov $20, %eax; ret\n"
        "3: xor %eax, %eax; ret\n"
        ".cfi_endproc\n.size pick, . - pick\n"
        ".type other, @function\nother: .cfi_startproc\n"
        "  lea 5f(%rip), %rax; cmpl $0, (%rax); setne %al; movzbl %al, %eax; ret\n"
        ".cfi_endproc\n.size other, . - other\n"
        ".section .rodata\n.balign 4\n"
        "4: .long 1b - 4b, 2b - 4b\n"
        "5: .long other + 2 - 4b\n"
        ".text");

int main(void) {
  for (unsigned index = 0; index < 4; index++) printf("%d %d\n", pick(index), other());
}
