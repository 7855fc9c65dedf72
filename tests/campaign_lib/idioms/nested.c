// Nested functions: a static chain, trampolines on the stack, and a goto into the outer function.
//@ compiler: gcc
//@ link: pie no-pie static static-pie
//@ flags: -Wl,-z,execstack
//@ choose LEAVE: 0 | 1
static APART word my_apply(word (*f)(word), word x) { return f(x) + f(x >> 1); }

static word my_run(word x) {
  __label__ out;
  volatile word total = x;
  APART word add(word y) {
    STEP1(y);
    if (LEAVE && pick(y, 4) == 3) goto out;
    return total += y;
  }
  x = add(x);
  return my_apply(add, x);
out:
  return total + 1;
}
