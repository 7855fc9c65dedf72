// Without unwind entries only symbols show where functions are.
//@ flags: -fno-asynchronous-unwind-tables -fno-unwind-tables
//@ link: pie no-pie static
//@ stays: [!stripped] collatz
#include <stdio.h>

__attribute__((noinline, used)) int collatz(unsigned long n) {
  return n == 1 ? 0 : 1 + collatz(n % 2 ? 3 * n + 1 : n / 2);
}

int main(int argc, char **argv) { printf("%d\n", collatz(26 + argc)); }
