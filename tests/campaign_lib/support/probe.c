// The program on which each option is first tried alone. It includes nothing, to compile fast, as C or as C++.
#ifdef __x86_64__
#define USUAL_ABI __attribute__((sysv_abi))
#else
#define USUAL_ABI
#endif
#ifdef __cplusplus
extern "C"
#endif
USUAL_ABI int printf(const char *, ...);

static int twice(int x) { return 2 * x; }
int (*volatile hook)(int) = twice;
volatile int rounds = 40;

USUAL_ABI int main(void) {
  int x = 1;
  for (int i = 0; i < rounds; i++) {
    switch (i % 6) {
    case 0: x += 3; break;
    case 1: x = hook(x); break;
    case 2: x ^= i; break;
    case 3: x %= 1000; break;
    case 4: printf("%d\n", x); break;
    }
  }
  return 0;
}
