// Virtual calls, thunks, and pointers to members, whose low bit says whether they are virtual.
//@ stays: apply
#include <cstdio>

struct Left { virtual int left() { return 1; } int a = 3; };
struct Right { virtual int right() { return 2; } };
struct Both : Left, virtual Right {
  int right() override { return a; }
  int one() { return a + 1; }
  int two() { return a * a; }
  int three() { return 0; }
};

extern "C" __attribute__((noinline, used)) int apply(Both *both, int (Both::*member)()) {
  return (both->*member)() + (member == &Both::two ? 100 : 0);
}

int (Both::*volatile members[])() = {&Both::one, &Both::two, &Both::three, &Both::right, &Both::left};

int main() {
  Both both;
  Right *volatile right = &both;
  for (auto &member : members)
    std::printf("%d %d\n", apply(&both, member), right->right());
}
