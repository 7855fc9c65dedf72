// Inline assembly that leaves for C labels by branches, by a table of its own, and through memory.
//@ language: c c++
//@ choose WAY: 0 | 1 | 2 | 3
static APART word my_choose(word x, word which) {
  static void *volatile slot;
  for (int i = 0; i < 3; i++, which = (which + (x & 1)) % 3) {
#if WAY == 0
    __asm__ goto("cmp $1, %0\njb %l1\nje %l2" :: "r"(which) : "cc" : one, two);
#elif WAY == 1
    __asm__ goto("lea 1f(%%rip), %%rcx\nmovslq (%%rcx,%0,4), %%rdx\nadd %%rcx, %%rdx\njmp *%%rdx\n"
                 ".pushsection .rodata\n.balign 4\n1: .long %l1 - 1b, %l2 - 1b, 2f - 1b\n.popsection\n2:"
                 :: "r"(which) : "rcx", "rdx", "cc" : one, two);
#elif WAY == 2
    __asm__ goto("lea %l2(%%rip), %%rcx\nmov %%rcx, (%1)\ncmp $1, %0\nje %l3\nja 1f\njmp *(%1)\n1:"
                 :: "r"(which), "r"(&slot) : "rcx", "cc", "memory" : one, two);
#else
    __asm__ goto("lea 1f(%%rip), %%rcx\nlea (%%rcx,%0,8), %%rcx\njmp *%%rcx\n"
                 ".balign 8\n1: jmp %l1\n.balign 8\njmp %l2\n.balign 8"
                 :: "r"(which) : "rcx" : one, two);
#endif
    STEP1(x);
    continue;
  one:
    STEP2(x);
    continue;
  two:
    STEP3(x);
  }
  return x;
}

static word my_run(word x) { return my_choose(x, pick(x, 3)); }
