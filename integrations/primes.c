// primes LIMIT: counts the primes below LIMIT. The CMake and Make examples optimize it.
#include <stdio.h>
#include <stdlib.h>

static int is_prime(long number) {
  for (long divisor = 2; divisor * divisor <= number; divisor++)
    if (number % divisor == 0) return 0;
  return 1;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: primes LIMIT\n", stderr);
    return 2;
  }
  long limit = atol(argv[1]), count = 0;
  for (long number = 2; number < limit; number++) count += is_prime(number);
  printf("%ld\n", count);
  return 0;
}
