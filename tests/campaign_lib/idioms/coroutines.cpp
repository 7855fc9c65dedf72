// A C++20 coroutine, whose frame holds pointers to its parts and the index of a switch.
//@ flags: -std=gnu++20
#include <coroutine>
struct my_source {
  struct promise_type {
    word value = 0;
    my_source get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(word x) { value = x; return {}; }
    void return_void() {}
    void unhandled_exception() { value = 7; }
  };
  std::coroutine_handle<promise_type> handle;
};

static APART my_source my_produce(word x) {
  co_yield x;
  STEP1(x);
  co_yield x;
  if (x % 16 == 1) throw x;
  STEP2(x);
  co_yield x;
  co_yield seldom(x);
}

static word my_run(word x) {
  auto handle = my_produce(x).handle;
  for (int left = 1 + pick(x, 6); left && !handle.done(); left--) handle.resume(), x += handle.promise().value;
  handle.destroy();
  return x;
}
