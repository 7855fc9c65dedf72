// Calls and returns that only assembly makes.
//@ architecture: x86-64
//@ code: O2 cet
//@ evidence: relocs symbols
//@ alone: jumps_by_return rare_branch
//@ alone: sled listed_by_address
#include <stdio.h>
#define BEGIN(name) ".type " #name ", @function; " #name ": .cfi_startproc\n"
#define END(name) ".cfi_endproc; .size " #name ", . - " #name "\n"

__asm__(".text\n"
        // The return address is the next function's.
        ".type enter, @function; enter: push %rbx; call *%rdi; .type leave, @function; leave: pop %rbx; ret\n"
        ".size leave, . - leave\n"
        // Code that is no function reads the flags that a call comes back with.
        BEGIN(compare) "cmp $3, %edi; jb 1f; ja 2f; ret; 1: ret; 2: ret\n" END(compare)
        "is_three: call compare; sete %al; movzbl %al, %eax; ret\n"
        // The target lies where a promoted call would save a register.
        BEGIN(from_red_zone) "push %rbp; .cfi_adjust_cfa_offset 8; mov %rsp, %rbp; mov %rdi, -8(%rbp); call *-8(%rbp)\n"
        "pop %rbp; .cfi_adjust_cfa_offset -8; ret\n" END(from_red_zone)
        BEGIN(sled) ".fill 600, 1, 0x90; ret\n" END(sled)
        BEGIN(jumps_by_return) "push %rdi; ret\n" END(jumps_by_return));

typedef int Function(void);
__attribute__((visibility("hidden"))) int enter(Function *), leave(void), is_three(int), from_red_zone(Function *),
    jumps_by_return(Function *);

static int is_from_enter(void) { return __builtin_return_address(0) == (void *)leave; }

int main(void) {
  for (int i = 0; i < 6; i++)
    printf("%d %d %d %d\n", enter(is_from_enter), is_three(i), from_red_zone(is_from_enter), jumps_by_return(is_from_enter));
}
