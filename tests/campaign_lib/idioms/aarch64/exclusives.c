// Exclusive loops, which never end if another exclusive access comes between their load and their store.
//@ language: c c++
//@ flags: -pthread
//@ choose SHAPE: 0 | 1 | 2 | 3 | 4 | 5 | 6
//@ choose THREADS: 0 | 0 | 1
//@ choose ORDER: __ATOMIC_RELAXED | __ATOMIC_SEQ_CST
#include <pthread.h>
EXTERN void my_add(word *place, word amount);
static word my_total[2] __attribute__((aligned(16))), my_builtin;

static APART void *my_work(void *amount) {
  for (int i = 0; i < 30; i++) {
    my_add(my_total, (word)amount + i);
    word old = __atomic_fetch_add(&my_builtin, i, ORDER);
    while (!__atomic_compare_exchange_n(&my_builtin, &old, old + 3, 1, ORDER, __ATOMIC_RELAXED)) {}
  }
  return 0;
}

static word my_run(word x) {
  pthread_t thread;
  int is_shared = THREADS && x % 16 == 0;
  if (is_shared && pthread_create(&thread, 0, my_work, (void *)~x)) abort();
  my_work((void *)x);
  if (is_shared) pthread_join(thread, 0);
  return my_total[0] + my_total[1] + my_builtin;
}
//@ assembly
#define STORE stlxr w17, x16, [x0]
FUNCTION(my_add)
#if SHAPE == 0
  /* The loop's head is the entry. */
1: ldaxr x16, [x0]
  add x16, x16, x1
  STORE
  cbnz w17, 1b
#elif SHAPE == 1
  BTI_C
1: ldxr x16, [x0]
  tbz x1, 0, 2f
  add x16, x16, 1
  b 3f
2: add x16, x16, x1
3: STORE
  cbnz w17, 1b
#elif SHAPE == 2
  /* Compare and swap, which fails the first time. */
  mov x2, 1
1: ldaxr x16, [x0]
  cmp x16, x2
  b.ne 2f
  add x16, x16, x1
  STORE
  cbnz w17, 1b
  ret
2: clrex
  mov x2, x16
  b 1b
#elif SHAPE == 3
1: ldxp x2, x3, [x0]
  adds x2, x2, x1
  b.cc 2f
  add x3, x3, 1
2: stxp w4, x2, x3, [x0]
  cbnz w4, 1b
#elif SHAPE == 4
  /* Two loads share a store, which lies before one of them. */
  tbz x1, 1, 2f
  ldxr x16, [x0]
1: add x16, x16, x1
  STORE
  cbz w17, 3f
2: ldaxr x16, [x0]
  b 1b
3:
#elif SHAPE == 5
  /* The store is in another function. */
  ldxr x16, [x0]
  tbnz x1, 2, my_finish
  add x16, x16, 1
  b my_finish
END(my_add)
.type my_finish, STT_FUNC
my_finish:
  .cfi_startproc
  add x16, x16, x1
  STORE
  cbnz w17, 1f
  ret
1: b my_add
END(my_finish)
#else
  /* The path from the load to the store goes through a part that is out of line. */
1: ldxr x16, [x0]
  tbnz x1, 2, my_aside
.Lmy_back:
  add x16, x16, x1
  STORE
  cbnz w17, 1b
  ret
END(my_add)
.type my_aside, STT_FUNC
my_aside:
  .cfi_startproc
  tbz x1, 3, 2f
  add x16, x16, 1
2: b .Lmy_back
END(my_aside)
#endif
#if SHAPE < 5
  ret
END(my_add)
#endif
#undef STORE
