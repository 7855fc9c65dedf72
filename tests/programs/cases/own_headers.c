// A program finds its own headers and notes, though they move.
//@ link: pie no-pie static static-pie
//@ code: O2 relr
//@ flags: -Wl,--build-id
//@ flags: [!static !static-pie] -rdynamic
//@ moved: main
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>
#include <string.h>

extern const ElfW(Ehdr) __ehdr_start;
extern const char __executable_start[];

static int count_build_ids(struct dl_phdr_info *info, size_t size, void *unused) {
  int count = 0;
  for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
    char *note = (char *)info->dlpi_addr + segment->p_vaddr, *end = note + segment->p_memsz;
    while (segment->p_type == PT_NOTE && note < end) {
      ElfW(Nhdr) *header = (void *)note;
      count += header->n_type == NT_GNU_BUILD_ID && !strcmp(note + 12, "GNU");
      note += 12 + (header->n_namesz + 3) / 4 * 4 + (header->n_descsz + 3) / 4 * 4;
    }
  }
  return 100 + count;
}

__attribute__((noinline)) void *where(void) { return __builtin_return_address(0); }

int main(void) {
  // The table is also found from the file header, without the loader's help.
  const ElfW(Phdr) *table = (const void *)((const char *)&__ehdr_start + __ehdr_start.e_phoff);
  int stacks = 0, holders = 0;
  const char *bias = 0, *code = where();
  for (const ElfW(Phdr) *segment = table; segment < table + __ehdr_start.e_phnum; segment++) {
    stacks += segment->p_type == PT_GNU_STACK;
    if (segment->p_type != PT_LOAD) continue;
    if (segment->p_offset == 0 && segment->p_filesz != 0) bias = (const char *)&__ehdr_start - segment->p_vaddr;
    holders += (size_t)(code - bias) - segment->p_vaddr < segment->p_memsz;
  }
  printf("%d %d ", stacks, holders);
  printf("%.3s %.3s %d\n", __ehdr_start.e_ident + 1, __executable_start + 1, dl_iterate_phdr(count_build_ids, 0));
}
