// The loader would edit the old code, and not the copy.
//@ architecture: x86-64
//@ compiler: gcc
//@ linker: bfd lld
//@ link: shared
//@ code: O2
//@ evidence: symbols
//@ after: as-is
//@ flags: -Wl,-z,notext
//@ refused: text relocations
int value;

int main(void) {
  int *address;
  __asm__("movabs $value, %0" : "=r"(address));
  return *address;
}
