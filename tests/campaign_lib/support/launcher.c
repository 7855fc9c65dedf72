// launcher LIBRARY [ARGUMENT]: runs the main of a program that was linked as a shared library.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
  void *library = dlopen(arguments[1], RTLD_LAZY);
  int (*run)(int, char **) = library ? dlsym(library, "main") : 0;
  if (run) return run(count - 1, arguments + 1);
  fprintf(stderr, "%s\n", dlerror());
  return 1;
}
