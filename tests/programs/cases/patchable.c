// Tracers find these functions' padding through a table, and write calls over it.
//@ linker: bfd lld mold
//@ link: pie no-pie shared
//@ code: O2 O0 cet
// On AArch64, GCC starts the unwind entry after the padding, which alone stays.
//@ alone: [x86-64] traced listed_by_address
//@ alone: [aarch64 clang] traced listed_by_address
//@ moved: main
__attribute__((noinline, used, patchable_function_entry(5, 0))) int traced(int x) { return x * 3; }

int main(int argc, char **argv) { return traced(argc) != 3; }
