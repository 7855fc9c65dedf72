// A static probe is a `nop` that must survive, with a note for each copy.
//@ link: pie no-pie shared
//@ code: O2 O0 Os cet
//@ flags: [aarch64] -idirafter /usr/include/x86_64-linux-gnu
//@ moved: [shuffled] probed
//@ check: [!shared shuffled] test "$(readelf -n new/app | grep -c 'Name: tick')" = $((2 * $(readelf -n old/app | grep -c 'Name: tick')))
//@ check: [!shared x86-64] gdb -nx -batch -ex 'break -probe-stap case:tick' -ex run -ex 'print $_probe_arg0' new/app | grep -F '$1 = 41'
#include <sys/sdt.h>

__attribute__((noinline, used)) int probed(int x) {
  DTRACE_PROBE1(case, tick, x);
  return x + 1;
}

int main(int argc, char **argv) { return probed(40 + argc) != 42; }
