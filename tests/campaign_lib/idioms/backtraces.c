// Counts frames through functions of several shapes, from a call or from a signal's handler.
//@ language: c c++
//@ choose FROM_SIGNAL: 0 | 1
//@ choose ALIGNMENT: 8 | 64
//@ choose VARIABLE: 0 | 1
#include <signal.h>
#include <unwind.h>
static volatile word my_frames;
static _Unwind_Reason_Code my_count(struct _Unwind_Context *context, void *unused) {
  // A last call has no address. A static program gets it only once rbolt has indexed its first unwind entry.
  my_frames += _Unwind_GetIP(context) != 0;
  return my_frames < 100 ? _URC_NO_REASON : _URC_END_OF_STACK;
}
static APART void my_trace(int number) {
  my_frames = 0;
  _Unwind_Backtrace(my_count, 0);
}

static word my_descend(word, word);
static word (*volatile my_next)(word, word) = my_descend;
static APART word my_descend(word x, word depth) {
  if (x % 7 == 3) return x;
  volatile char room[VARIABLE ? 1 + x % 200 : 24] __attribute__((aligned(ALIGNMENT)));
  room[0] = x;
  if (!depth) {
    if (FROM_SIGNAL) raise(SIGUSR1);
    else my_trace(0);
    return my_frames + room[0];
  }
  STEP1(x);
  if (pick(x, 4) == 3) return seldom(my_descend(x, depth - 1)) + room[0];
  return my_next(x, depth - 1) * 3 + room[0];
}

static word my_run(word x) {
  if (x % 4) return x + 1;
  signal(SIGUSR1, my_trace);
  return x + my_descend(x, pick(x, 5));
}
