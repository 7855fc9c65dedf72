// What hand-written code does: several entries, falling off the end, tiny functions, and odd branches.
//@ architecture: x86-64
//@ code: O2 cet relr
//@ moved: two_entries falls_through tiny loops_at_entry conditional_tail
//@ alone: counts_down rare_branch
//@ alone: skips_prefix overlapping_instructions
//@ alone: finds_itself calls_its_own_middle
#include <stdio.h>
#define BEGIN(name) ".globl " #name "; .hidden " #name "; .type " #name ", @function; " #name ": .cfi_startproc\n"
#define END(name) ".cfi_endproc; .size " #name ", . - " #name "\n"

__asm__(".text\n"
        BEGIN(two_entries) "inc %edi\n"
        ".globl second_entry; .hidden second_entry; second_entry: lea 100(%rdi), %eax; ret\n" END(two_entries)
        BEGIN(falls_through) "add $1000, %edi\n" END(falls_through)
        BEGIN(tiny) "mov %edi, %eax; ret\n" END(tiny)
        BEGIN(loops_at_entry) "xor %eax, %eax; 1: add %edi, %eax; dec %edi; jg 1b; ret\n" END(loops_at_entry)
        BEGIN(conditional_tail) "cmp $2, %edi; jg tiny; jl second_entry; mov $-1, %eax; ret\n" END(conditional_tail)
        BEGIN(counts_down) "mov %edi, %ecx; xor %eax, %eax; jrcxz 2f; 1: add $3, %eax; loop 1b; 2: ret\n" END(counts_down)
        BEGIN(skips_prefix) "push %rdi; .cfi_adjust_cfa_offset 8; test %edi, %edi; jz 1f; lock; 1: incl (%rsp)\n"
        "pop %rax; .cfi_adjust_cfa_offset -8; ret\n" END(skips_prefix)
        BEGIN(finds_itself) "call 1f; 1: pop %rax; movzbl 2f - 1b(%rax), %eax; 2: ret\n" END(finds_itself)
        // Cases of one size, entered by arithmetic.
        BEGIN(strided) "lea 1f(%rip), %rdx; mov %edi, %edi; lea (%rdx, %rdi, 2), %rdx; xor %eax, %eax; jmp *%rdx\n"
        "1: inc %eax; inc %eax; inc %eax; inc %eax; ret\n" END(strided)
        // As in glibc: entries count from a label, and the flags live across the jump.
        BEGIN(from_label) "mov %edi, %edi; lea 3f(%rip), %rdx; lea 1f(%rip), %rcx; cmp $2, %edi\n"
        "movslq (%rdx, %rdi, 4), %rax; lea (%rcx, %rax), %rax; jmp *%rax\n"
        "1: setb %al; movzbl %al, %eax; ret; 2: sete %al; movzbl %al, %eax; add $10, %eax; ret\n" END(from_label)
        ".section .rodata; .balign 4; 3: .long 1b - 1b, 2b - 1b, 2b - 1b, 1b - 1b; .text\n"
        // No unwind entry, and no size.
        ".globl bare; .hidden bare; .type bare, @function; bare: lea 7(%rdi), %eax; jmp 1f; ud2; 1: ret\n");

typedef int Function(int);
__attribute__((visibility("hidden"))) Function two_entries, second_entry, falls_through, tiny, loops_at_entry,
    conditional_tail, counts_down, skips_prefix, finds_itself, strided, from_label, bare;
Function *volatile pointers[] = {two_entries, falls_through, tiny, loops_at_entry, conditional_tail, counts_down,
                                 skips_prefix, finds_itself, strided, from_label, bare};

int main(void) {
  for (int x = 0; x < 4; x++) {
    printf("%d %d %d %d:", two_entries(x), second_entry(x), falls_through(x), tiny(x));
    for (unsigned i = 0; i < sizeof pointers / sizeof *pointers; i++)
      printf(" %d", pointers[i](x));
    puts("");
  }
}
