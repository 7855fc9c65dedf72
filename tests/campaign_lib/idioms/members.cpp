// Virtual calls through thunks, and pointers to members, whose lowest bit tells a function from a slot.
//@ choose INHERIT: public | public virtual
//@ choose CAST: 0 | 1
struct my_left {
  word a = 1;
  virtual word step(word x) { STEP1(x); return x + a; }
  word plain(word x) { STEP2(x); return x; }
  word same(word x) { STEP2(x); return x; }
};
struct my_right {
  word b = 2;
  virtual word turn(word x) { STEP3(x); return x + b; }
  virtual my_right *self() { return this; }
};
struct my_both : INHERIT my_left, INHERIT my_right {
  word step(word x) override { STEP4(x); return x + b; }
  word turn(word x) override { STEP5(x); return x + a; }
  my_both *self() override { return this; }
};
static my_left my_one;
static my_right my_other;
static my_both my_third;
static my_left *volatile my_lefts[] = {&my_third, &my_one};
static my_right *volatile my_rights[] = {&my_third, &my_other};
static word (my_left::*volatile my_members[])(word) = {&my_left::plain, &my_left::step, &my_left::same};

static word my_run(word x) {
  my_left *left = my_lefts[pick(x, 2)];
  my_right *right = my_rights[pick(x >> 5, 2)];
  word (my_left::*member)(word) = my_members[pick(x >> 9, 3)];
  word (*volatile lambda)(word) = [](word y) { return y * 9; };
#if CAST && defined __GXX_RTTI
  x += dynamic_cast<my_right *>(left) != nullptr;
#endif
  x += member == &my_left::plain;
  return lambda((left->*member)(x) + right->self()->turn(left->step(x)));
}
