// New code goes above .bss, which takes no room in the file, and which may put it out of reach.
//@ architecture: x86-64
//@ link: pie no-pie static
//@ code: O2 O0
//@ form: usual rosegment
//@ flags: -mcmodel=medium
//@ linker: bfd lld
//@ flags: [static] -DIS_STATIC
//@ each: -DSIZE=1500000000 | -DSIZE=5000000000
//@ refused: [-DSIZE=5000000000 !static] 2 GiB
//@ stays: touch
//@ check: test "$(stat -c %s new/app)" -lt 3000000
// A static C library can't reach past the larger size itself.
#ifdef IS_STATIC
#undef SIZE
#define SIZE 1500000000
#endif
#ifndef SIZE
#define SIZE 1000
#endif
char space[SIZE];

__attribute__((noinline, used)) int touch(long index) { return index < 0 ? 0 : ++space[index]; }

int main(int argc, char **argv) { return touch(SIZE - argc) + touch(argc) != 2; }
