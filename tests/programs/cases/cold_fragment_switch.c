// GCC moves the cases that call a cold function to choose.cold, so one jump table spans two symbols.
//@ moved: choose
//@ stays: [!lto] choose
volatile int sink;
__attribute__((cold, noinline)) void rare(int x) { sink = x; }
__attribute__((noinline)) int opaque(int x) {
  __asm__ volatile("" : "+r"(x));
  return x;
}

__attribute__((noinline, used)) int choose(int kind, int x) {
  switch (kind) {
  case 0: return opaque(x) + 1;
  case 1: return opaque(x) * 3;
  case 2: rare(x); return opaque(x) + 7;
  case 3: return opaque(x) ^ 9;
  case 4: return opaque(x) - 4;
  case 5: rare(kind); return 2;
  default: return 0;
  }
}

int main(void) {
  int sum = 0;
  for (int kind = 0; kind < 7; kind++)
    sum += choose(kind, sum);
  return sum != 40;
}
