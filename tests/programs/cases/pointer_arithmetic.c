// With relocations a function's address may move, but not if it is more than a pointer: a base, an addend's symbol, the
// bound of a range, or the way to data that lies before it.
//@ architecture: x86-64
//@ evidence: relocs
//@ code: O2 O0 no-plt cet
//@ alone: first bounds_in_use
//@ alone: middle bounds_in_use
//@ moved: base named follower
//@ moved: [!O0] tagged
#include <stdint.h>
#include <stdio.h>
#define HIDDEN __attribute__((visibility("hidden")))
#define BEGIN(name) ".balign 32; .globl " #name "; .hidden " #name "; .type " #name ", @function; " #name ": .cfi_startproc; endbr64\n"
#define END(name) ".cfi_endproc; .size " #name ", . - " #name "\n"
#define RETURNS(name, value) BEGIN(name) "mov $" #value ", %eax; ret\n" END(name)

__asm__(".text\n" RETURNS(base, 1) RETURNS(beyond, 2) RETURNS(named, 3) RETURNS(follower, 4)
        ".balign 32; .fill 28, 1, 0xcc; .long 0\n" RETURNS(tagged, 5)
        RETURNS(first, 0)
        BEGIN(middle) "push %rax; .cfi_adjust_cfa_offset 8; call *%rdi; pop %rcx; .cfi_adjust_cfa_offset -8; ret\n" END(middle)
        RETURNS(last, 6)
        BEGIN(from_base) "lea base(%rip), %rax; add %rdi, %rax; jmp *%rax\n" END(from_base)
        BEGIN(is_inside) "xor %eax, %eax; lea first(%rip), %rdx; cmp %rdx, (%rsp); jb 1f\n"
        "lea last(%rip), %rdx; cmp %rdx, (%rsp); setb %al; 1: ret\n" END(is_inside)
        ".data; .balign 8; with_addend: .quad named + 32; .text");
HIDDEN int base(void), named(void), follower(void), tagged(void), from_base(long), is_inside(void), middle(int (*)(void));
extern HIDDEN char *with_addend;
int (*volatile pointers[])(void) = {named, follower, tagged, base};

int main(void) {
  int (*before_addend)(void) = (int (*)(void))(with_addend - 32);
  printf("%d %d %d\n", from_base(0), from_base(32), pointers[3]());
  printf("%d %d %d\n", before_addend(), before_addend == pointers[0], pointers[1]());
  printf("%d %d\n", pointers[2](), ((int32_t *)pointers[2])[-1]);
  printf("%d %d\n", middle(is_inside), is_inside());
}
