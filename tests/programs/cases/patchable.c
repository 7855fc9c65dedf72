// Tracers find these functions' padding through a table, and write calls over it.
//@ linker: bfd lld mold
//@ link: pie no-pie shared
//@ code: O2 O0 cet
//@ alone: traced listed_by_address
//@ moved: main
__attribute__((noinline, used, patchable_function_entry(5, 0))) int traced(int x) { return x * 3; }

int main(int argc, char **argv) { return traced(argc) != 3; }
