#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

struct point {
  int x, y;
};

extern volatile int seen;
int probe(int value);
__attribute__((cold)) int complain(int kind);
int scramble(int value, int rounds);
