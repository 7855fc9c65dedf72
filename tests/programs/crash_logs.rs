//! A program that logs its own crash shows the same frames as before, though its hot leaves could be inlined.

use crate::common::Folder;

crate::tests![a_hot_leaf_that_crashes_is_in_the_log];

const WORK: &str = r#"
__attribute__((noipa)) int leaf(int *place) { return *place + 1; }
__attribute__((noipa)) int work(int crashes) {
  int value = 1, sum = 0;
  int *volatile places[] = {&value, 0};
  for (int i = 0; i < 200000; i++) sum += leaf(places[i / 199999 * crashes]);
  return sum;
}"#;

const MAIN: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
int work(int);
static void log_crash(int signal) {
  void *frames[4]; Dl_info info;
  backtrace(frames, 4);
  for (int i = 2; i < 4; i++) puts(dladdr(frames[i], &info) && info.dli_sname ? info.dli_sname : "?");
  exit(0);
}
int main(int argc, char **argv) { signal(SIGSEGV, log_crash); return !work(argc > 1); }"#;

fn a_hot_leaf_that_crashes_is_in_the_log() {
    let folder = Folder::new();
    folder.write("work.c", WORK);
    folder.write("main.c", MAIN);
    folder.shell(
        "gcc -O2 -rdynamic main.c work.c -o app; mkdir old new
         gcc -O2 -shared -fPIC -Wl,-Bsymbolic work.c -o old/libwork.so; gcc -O2 main.c -Lold -lwork -o user",
    );
    let logs = folder.shell(
        "rbolt -q app -o out --train '{}'; ./out crash; rbolt -q app -o out --shuffle 1; ./out crash
         rbolt -q old/libwork.so -o new/libwork.so --train 'LD_LIBRARY_PATH=$(dirname {}) ./user'
         LD_LIBRARY_PATH=new ./user crash",
    );
    assert_eq!(logs, "leaf\nwork\n".repeat(3));
}
