// Zeroed data between the old code and the new, so that only the longest branches reach from one to the other.
//@ language: c c++
//@ choose KIBIBYTES: 800..1100 | 5000 | 120000
static volatile char my_room[KIBIBYTES << 10];
static word my_run(word x) {
  my_room[sizeof my_room - 1 - x % 64] += x;
  STEP1(x);
  return x + my_room[sizeof my_room - 9];
}
