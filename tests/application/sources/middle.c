// A library that only passes calls on.
unsigned long work(long);
int is_unmoved(void);

unsigned long run(long rounds) { return work(rounds) + 1; }
int probe(void) { return is_unmoved() + 1; }
