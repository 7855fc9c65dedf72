// Hand-written assembly with a table inside the function's own bytes.
//@ architecture: x86-64
//@ code: O2 O0 cet relr
//@ alone: lookup data_in_code
__asm__(".text\n"
        ".globl lookup\n"
        ".type lookup, @function\n"
        "lookup:\n"
        "  .cfi_startproc\n"
        "  lea 1f(%rip), %rax\n"
        "  movzbl (%rax, %rdi), %eax\n"
        "  ret\n"
        "1: .byte 0xe8, 0x90, 0xeb, 0x02, 0x74, 0x01, 0xc3, 0x90\n"
        "  .cfi_endproc\n"
        ".size lookup, . - lookup\n");
int lookup(long index);

int main(void) {
  int sum = 0;
  for (long i = 0; i < 8; i++)
    sum += lookup(i);
  return sum != 1069;
}
