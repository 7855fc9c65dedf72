// Inline assembly that leaves for C labels by branches, by a table of its own, through memory, and by a ladder.
//@ language: c c++
//@ choose WAY: 0 | 1 | 2 | 3 | 4
// A compiler gives these labels no landing pads, so the assembly has its own.
#define PAD(number, label) #number ": " TEXT(BTI_J) "\nb " label "\n"
static APART word my_choose(word x, word which) {
  static void *volatile slot;
  for (int i = 0; i < 3; i++, which = (which + (x & 1)) % 3) {
#if WAY == 0
    __asm__ goto("cbz %0, %l1\ntbnz %0, 0, %l2" :: "r"(which) :: one, two);
#elif WAY == 1
    __asm__ goto("adrp x9, 1f\nadd x9, x9, :lo12:1f\nldrsw x10, [x9, %0, lsl 2]\nadd x10, x9, x10\nbr x10\n"
                 ".pushsection .rodata\n.balign 4\n1: .long 2f - 1b, 3f - 1b, 4f - 1b\n.popsection\n"
                 PAD(2, "%l1") PAD(3, "%l2") "4: " TEXT(BTI_J)
                 :: "r"(which) : "x9", "x10" : one, two);
#elif WAY == 2
    __asm__ goto("adr x9, 2f\nstr x9, [%1]\ncmp %0, 1\nb.eq %l3\nb.hi 1f\nldr x10, [%1]\nbr x10\n" PAD(2, "%l2") "1:"
                 :: "r"(which), "r"(&slot) : "x9", "x10", "cc", "memory" : one, two);
#elif WAY == 3
    __asm__ goto("adr x9, 1f\nadd x9, x9, %0, lsl 3\nbr x9\n1: hint 36\nb %l1\nhint 36\nb %l2\nhint 36"
                 :: "r"(which) : "x9" : one, two);
#else
    __asm__ goto("adr x9, 1f\nldrb w10, [x9, %0]\nadd x9, x9, x10, lsl 2\nbr x9\n"
                 "1: .byte (2f - 1b) / 4, (3f - 1b) / 4, (4f - 1b) / 4, 0\n"
                 PAD(2, "%l1") PAD(3, "%l2") "4: " TEXT(BTI_J)
                 :: "r"(which) : "x9", "x10" : one, two);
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
#undef PAD

static word my_run(word x) { return my_choose(x, pick(x, 3)); }
