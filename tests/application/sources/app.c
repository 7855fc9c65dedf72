// A launcher. With a second argument, it fails if a function of its library has moved.
#include <stdio.h>
#include <stdlib.h>

unsigned long run(long);
int probe(void);

int main(int count, char **words) {
#ifdef UNUSED
  puts("unused");
#endif
  printf("%lu\n", run(count > 1 ? atol(words[1]) : 1000));
  return probe() != 2 && count > 2;
}
