// Exceptions of several types pass through destructors, switches, indirect calls and handlers that throw again.
//@ choose THROWER: APART | __attribute__((cold, noinline)) | inline
//@ choose AGAIN: throw | throw my_derived(x) | x++
//@ choose DEPTH: 0..3
struct my_base {
  word value;
  my_base(word value) : value(value) {}
  virtual ~my_base() {}
};
struct my_derived : my_base { my_derived(word value) : my_base(value * 3) {} };
static word my_destroyed;
struct my_guard {
  word value;
  ~my_guard() { my_destroyed = my_destroyed * 5 + value; }
};

static THROWER word my_throw(word x) {
  switch (pick(x, 9)) {
  case 2: throw (int)x;
  case 3: throw my_base(x);
  case 4: STEP1(x); break;
  case 5: throw my_derived(x);
  case 6: throw "text";
  case 7: STEP2(x);
  }
  return x;
}
static word (*volatile my_pointer)(word) = my_throw;

static APART word my_relay(word x, int depth) {
  my_guard outer{x};
  try {
    my_guard inner{x >> 3};
    if (depth) return my_relay(x + 1, depth - 1) + 1;
    switch (x % 5) {
    case 0: return my_throw(x);
    case 1: return my_pointer(x + 1) * 2;
    case 2: return my_throw(x + 2) + my_pointer(x);
    case 3: return 9;
    default: return seldom(my_throw(x));
    }
  } catch (const my_derived &caught) {
    return caught.value;
  } catch (int number) {
    if (number & 1) AGAIN;
  }
  return x;
}

static word my_run(word x) {
  try {
    static word once = my_throw(x);
    if (x % 2) x += my_relay(x + once, DEPTH);
  } catch (const my_base &caught) {
    x += caught.value;
  } catch (...) {
    STEP3(x);
  }
  return x + my_destroyed;
}
