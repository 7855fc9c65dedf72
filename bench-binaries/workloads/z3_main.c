// Solves the SMT-LIB script on standard input with the shared library libz3.
#include <stdio.h>
#include <z3.h>

int main(void) {
  char *script = NULL;
  size_t capacity = 0;
  if (getdelim(&script, &capacity, '\0', stdin) < 0)
    return 1;
  Z3_context context = Z3_mk_context(Z3_mk_config());
  fputs(Z3_eval_smtlib2_string(context, script), stdout);
  return 0;
}
