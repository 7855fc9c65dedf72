// A function's address is the same from code and from data, and differs from its identical twin's.
//@ flags: [gcc] -fno-ipa-icf
//@ stays: first second
__attribute__((noinline, used)) int first(int x) { return x * 5 + 1; }
__attribute__((noinline, used)) int second(int x) { return x * 5 + 1; }
int (*volatile table[])(int) = {first, second};

int main(void) {
  return !(table[0] == first && table[1] == second && table[0] != table[1] && table[0](1) + table[1](2) == 17);
}
