// An interpreter that dispatches through a table of label addresses.
// A call through the PLT may run the first few old instructions, as a label could lie among them.
//@ moved: interpret
//@ stays: [!shared !O0] interpret
__attribute__((noinline, used)) int interpret(const volatile unsigned char *code) {
  static void *const handlers[] = {&&add, &&triple, &&subtract, &&stop};
  int value = 0;
  goto *handlers[*code++];
add:
  value += 1;
  goto *handlers[*code++];
triple:
  value *= 3;
  goto *handlers[*code++];
subtract:
  value -= 2;
  goto *handlers[*code++];
stop:
  return value;
}

int main(void) {
  static volatile unsigned char code[] = {0, 1, 1, 2, 0, 1, 3};
  return interpret(code) != 24;
}
