// A QEMU plugin that counts an AArch64 program's instructions, its taken branches, and its misses in two LRU caches:
// 32 KiB in 8 ways of 64-byte lines, and 64 pages of 4 KiB. Each thread has its own caches. It also counts how
// many of the instructions were in the executable's last segment of code, which is rbolt's, and how many in its others.
// At exit, each process adds a line to the file that the argument `out=FILE` names.
#include <elf.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Debian ships no qemu-plugin.h.
typedef uint64_t plugin_id;
struct block;
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*)(unsigned, void *), int flags, void *);
void qemu_plugin_register_atexit_cb(plugin_id, void (*)(plugin_id, void *), void *);
uint64_t qemu_plugin_tb_vaddr(const struct block *);
size_t qemu_plugin_tb_n_insns(const struct block *);
uint64_t qemu_plugin_start_code(void), qemu_plugin_end_code(void);
// That of Debian 12's QEMU 7.2.
int qemu_plugin_version = 1;
const char *qemu_plugin_path_to_binary(void);

enum { SETS = 64, WAYS = 8, LINE_BITS = 6, PAGES = 64, PAGE_BITS = 12, LENGTH_BITS = 12 };

struct counts {
  uint64_t instructions, taken, l1i, itlb, new, old;
};

struct thread {
  struct counts counts;
  uint64_t fall_through, lines[SETS][WAYS], pages[PAGES];
  struct thread *next;
};

static struct thread *threads;
static __thread struct thread *self;
static char *out;
static uint64_t old_start, new_start, new_end;

// Moves `tag` to the front of `set`, and says whether it was missing.
static inline int missed(uint64_t *set, int ways, uint64_t tag) {
  if (set[0] == tag) return 0;
  int way = 0;
  while (way < ways - 1 && set[way] != tag) way++;
  int missing = set[way] != tag;
  memmove(set + 1, set, way * sizeof *set);
  set[0] = tag;
  return missing;
}

static void on_run(unsigned cpu, void *packed) {
  struct thread *t = self;
  if (!t) {
    if (!(t = self = calloc(1, sizeof *t))) abort();
    t->next = __atomic_exchange_n(&threads, t, __ATOMIC_ACQ_REL);
  }
  uint64_t start = (uintptr_t)packed >> LENGTH_BITS, length = (uintptr_t)packed % (1 << LENGTH_BITS);
  uint64_t last = start + 4 * (length - 1);
  t->counts.instructions += length;
  t->counts.new += length * (start - new_start < new_end - new_start);
  t->counts.old += length * (start - old_start < new_start - old_start);
  t->counts.taken += t->fall_through && start != t->fall_through;
  t->fall_through = last + 4;
  for (uint64_t line = start >> LINE_BITS; line <= last >> LINE_BITS; line++)
    t->counts.l1i += missed(t->lines[line % SETS], WAYS, line);
  for (uint64_t page = start >> PAGE_BITS; page <= last >> PAGE_BITS; page++)
    t->counts.itlb += missed(t->pages, PAGES, page);
}

static void find_code(void) {
  FILE *file = fopen(qemu_plugin_path_to_binary(), "r");
  Elf64_Ehdr header;
  Elf64_Phdr segment;
  if (!file || !fread(&header, sizeof header, 1, file) || fseek(file, header.e_phoff, SEEK_SET)) abort();
  old_start = qemu_plugin_start_code(), new_end = qemu_plugin_end_code();
  while (header.e_phnum-- && fread(&segment, sizeof segment, 1, file))
    if (segment.p_type == PT_LOAD && segment.p_flags & PF_X) new_start = new_end - segment.p_filesz;
  fclose(file);
}

// An address has at most 52 bits, and a block at most 512 instructions.
static void on_translate(plugin_id id, struct block *block) {
  if (!new_end) find_code();
  uintptr_t packed = qemu_plugin_tb_vaddr(block) << LENGTH_BITS | qemu_plugin_tb_n_insns(block);
  qemu_plugin_register_vcpu_tb_exec_cb(block, on_run, 0, (void *)packed);
}

static void in_child(void) { threads = self = NULL; }

static void on_end(plugin_id id, void *unused) {
  FILE *file = fopen(out, "a");
  if (!file) {
    perror(out);
    return;
  }
  struct counts sum = {0};
  for (struct thread *t = threads; t; t = t->next) {
    sum.instructions += t->counts.instructions;
    sum.taken += t->counts.taken;
    sum.l1i += t->counts.l1i;
    sum.itlb += t->counts.itlb;
    sum.new += t->counts.new;
    sum.old += t->counts.old;
  }
  fprintf(file, "%lu %lu %lu %lu %lu %lu\n", sum.instructions, sum.taken, sum.l1i, sum.itlb, sum.new, sum.old);
  fclose(file);
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
  if (argc != 1 || strncmp(argv[0], "out=", 4)) return 1;
  out = strdup(argv[0] + 4);
  pthread_atfork(NULL, NULL, in_child);
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
  qemu_plugin_register_atexit_cb(id, on_end, NULL);
  return 0;
}
