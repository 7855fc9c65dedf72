// Makes the perf.data that `perf record -j any,u` would, on a machine without branch stacks.
//
//     cc -O2 -o perf-trace bench-binaries/perf-trace.c
//     ./perf-trace [-n INSTRUCTIONS] [-d MILLISECONDS] [-m MEGABYTES] -o FILE PROGRAM [ARGUMENT...]
//
// It steps through the program's first thread, which is slow, and puts every taken branch in
// exactly one stack of 32. -n stops after that many instructions, and -d lets the program run
// freely for a while first. -m repeats the samples until the file has that size. Mappings are those
// at the end, so the program should not exec or unload libraries.

#define _GNU_SOURCE
#include <elf.h>
#include <err.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEPTH = 32, SAMPLES_PER_ROUND = 512, RECORD_FINISHED_ROUND = 68 };
enum { FEATURE_BUILD_ID = 2, FEATURE_BRANCH_STACK = 15 };

struct branch {
    uint64_t from, to, flags;
};

struct section {
    uint64_t offset, size;
};

struct file_header {
    char magic[8];
    uint64_t size, attribute_size;
    struct section attributes, data, event_types;
    uint64_t features[4];
    struct perf_event_attr attribute;
    struct section ids;
};

static struct branch *branches;
static size_t branch_count;

static void put(FILE *out, const void *bytes, size_t size) {
    if (fwrite(bytes, 1, size, out) != size) err(1, "cannot write");
}

// A record of `fields`, then a padded `name`, then `trailer_size` bytes of process id and time 0.
static void put_named(FILE *out, uint32_t type, uint16_t misc, const void *fields, size_t size,
                      const char *name, uint32_t pid, size_t trailer_size) {
    static const char zeros[8];
    size_t length = strlen(name), padding = 8 - (size + length) % 8;
    struct perf_event_header header = {type, misc, 8 + size + length + padding + trailer_size};
    uint32_t trailer[4] = {pid, pid};
    put(out, &header, sizeof header);
    put(out, fields, size);
    put(out, name, length);
    put(out, zeros, padding);
    put(out, trailer, trailer_size);
}

static bool is_prefix(uint8_t byte) {
    return (byte & 0xf0) == 0x40 || memchr("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf2\xf3", byte, 10);
}

// Whether the instruction at `from`, after which came `to`, was a taken branch.
static bool was_taken(pid_t pid, uint64_t from, uint64_t to) {
    long word = ptrace(PTRACE_PEEKTEXT, pid, from, 0);
    const uint8_t *start = (uint8_t *)&word, *code = start;
    while (code < start + 6 && is_prefix(*code)) code++;
    uint64_t opcode_address = from + (code - start);
    if ((code[0] & 0xf0) == 0x70 || (code[0] & 0xfc) == 0xe0) return to != opcode_address + 2;
    if (code[0] == 0x0f && (code[1] & 0xf0) == 0x80) return to != opcode_address + 6;
    if (code[0] == 0xff) return (code[1] >> 3 & 7) >= 2 && (code[1] >> 3 & 7) <= 5;
    return memchr("\xc2\xc3\xe8\xe9\xeb", code[0], 5);
}

static void add_branch(uint64_t from, uint64_t to) {
    static size_t capacity;
    if (branch_count == capacity) {
        capacity = capacity ? 2 * capacity : 4096;
        if (!(branches = realloc(branches, capacity * sizeof *branches))) err(1, "realloc");
    }
    const uint64_t predicted = 2;
    branches[branch_count++] = (struct branch){from, to, predicted};
}

static int wait_for_stop(pid_t pid) {
    int status;
    if (waitpid(pid, &status, 0) < 0) err(1, "waitpid");
    if (!WIFSTOPPED(status)) errx(1, "the program did not start, or ended unseen");
    return status;
}

static bool is_exiting(int status) { return status >> 16 == PTRACE_EVENT_EXIT; }

// Leaves the program stopped, with its mappings still in place.
static pid_t trace(char **command, uint64_t limit, unsigned delay) {
    pid_t pid = fork();
    if (pid < 0) err(1, "fork");
    if (pid == 0) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0)) err(1, "ptrace");
        execvp(command[0], command);
        err(1, "%s", command[0]);
    }
    wait_for_stop(pid);
    ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_TRACEEXIT | PTRACE_O_EXITKILL);
    if (delay) {
        ptrace(PTRACE_CONT, pid, 0, 0);
        usleep(1000 * delay);
        kill(pid, SIGSTOP);
        if (is_exiting(wait_for_stop(pid))) errx(1, "the program ended during the delay");
    }
    const size_t rip = offsetof(struct user, regs.rip);
    uint64_t from = ptrace(PTRACE_PEEKUSER, pid, rip, 0);
    for (long pending = 0; limit > 0; limit--) {
        ptrace(PTRACE_SINGLESTEP, pid, 0, pending);
        int status = wait_for_stop(pid);
        if (is_exiting(status)) break;
        uint64_t to = ptrace(PTRACE_PEEKUSER, pid, rip, 0);
        bool has_stepped = !pending && WSTOPSIG(status) == SIGTRAP;
        if (has_stepped && was_taken(pid, from, to)) add_branch(from, to);
        pending = WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
        from = to;
    }
    return pid;
}

static void put_build_id(FILE *out, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return;
    static char start[1 << 14];
    size_t size = fread(start, 1, sizeof start, file);
    fclose(file);
    const Elf64_Nhdr *note;
    for (size_t at = 0; at + sizeof *note + 4 + 20 <= size; at += 4) {
        note = (const Elf64_Nhdr *)(start + at);
        if (note->n_type != NT_GNU_BUILD_ID || note->n_namesz != 4 || note->n_descsz > 20 ||
            memcmp(note + 1, "GNU", 4))
            continue;
        struct {
            int32_t pid;
            uint8_t id[20];
            uint32_t size;
        } fields = {.pid = -1, .size = note->n_descsz};
        memcpy(fields.id, (const char *)(note + 1) + 4, note->n_descsz);
        const uint16_t has_size = 1 << 15;
        put_named(out, 0, PERF_RECORD_MISC_USER | has_size, &fields, sizeof fields, path, 0, 0);
        return;
    }
}

static void put_mappings(FILE *out, FILE *build_ids, uint32_t pid) {
    char line[8192], permissions[5];
    snprintf(line, sizeof line, "/proc/%u/maps", pid);
    FILE *maps = fopen(line, "r");
    if (!maps) err(1, "%s", line);
    while (fgets(line, sizeof line, maps)) {
        struct {
            uint32_t pid, tid;
            uint64_t start, length, offset, device, inode, generation;
            uint32_t protection, flags;
        } map = {pid, pid, .protection = PROT_READ | PROT_EXEC, .flags = MAP_PRIVATE};
        uint64_t end;
        int name = 0;
        line[strcspn(line, "\n")] = 0;
        sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %*s %n", &map.start, &end,
               permissions, &map.offset, &name);
        if (!name || permissions[2] != 'x' || line[name] != '/') continue;
        map.length = end - map.start;
        put_named(out, PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, &map, sizeof map, line + name, pid, 16);
        put_build_id(build_ids, line + name);
    }
    fclose(maps);
}

static void put_samples(FILE *out, uint32_t pid) {
    static uint64_t time;
    for (size_t first = 0; first < branch_count; first += DEPTH) {
        size_t count = branch_count - first < DEPTH ? branch_count - first : DEPTH;
        uint64_t fields[] = {branches[first + count - 1].to, (uint64_t)pid << 32 | pid, ++time, 1, count};
        struct perf_event_header header = {PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER,
                                           8 + sizeof fields + count * sizeof *branches};
        put(out, &header, sizeof header);
        put(out, fields, sizeof fields);
        while (count--) put(out, &branches[first + count], sizeof *branches);
        if (time % SAMPLES_PER_ROUND == 0)
            put(out, &(struct perf_event_header){RECORD_FINISHED_ROUND, 0, 8}, 8);
    }
}

static void put_file(FILE *out, uint32_t pid, const char *name, long least_size) {
    struct file_header header = {
        .magic = {'P', 'E', 'R', 'F', 'I', 'L', 'E', '2'},
        .size = offsetof(struct file_header, attribute),
        .attribute_size = sizeof header.attribute + sizeof header.ids,
        .attributes = {offsetof(struct file_header, attribute), sizeof header.attribute + sizeof header.ids},
        .data = {sizeof header},
        .features = {1 << FEATURE_BUILD_ID | 1 << FEATURE_BRANCH_STACK},
        .attribute = {
            .size = sizeof header.attribute,
            .sample_period = 1,
            .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD |
                           PERF_SAMPLE_BRANCH_STACK,
            .exclude_kernel = 1, .mmap = 1, .mmap2 = 1, .comm = 1, .sample_id_all = 1,
            .branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_ANY,
        },
    };
    char *ids;
    size_t ids_size;
    FILE *build_ids = open_memstream(&ids, &ids_size);
    if (!build_ids) err(1, "open_memstream");
    char short_name[16];
    snprintf(short_name, sizeof short_name, "%s", name);
    put(out, &header, sizeof header);
    put_named(out, PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, (uint32_t[]){pid, pid}, 8, short_name, pid, 16);
    put_mappings(out, build_ids, pid);
    fclose(build_ids);
    do put_samples(out, pid);
    while (ftell(out) < least_size);

    header.data.size = ftell(out) - sizeof header;
    struct section features[2] = {{ftell(out) + sizeof features, ids_size}, {ftell(out), 0}};
    put(out, features, sizeof features);
    put(out, ids, ids_size);
    rewind(out);
    put(out, &header, sizeof header);
}

int main(int argc, char **argv) {
    const char *usage = "usage: perf-trace [-n INSTRUCTIONS] [-d MILLISECONDS] [-m MEGABYTES] -o FILE PROGRAM...";
    const char *path = NULL;
    uint64_t limit = UINT64_MAX;
    long delay = 0, megabytes = 0;
    for (int option; (option = getopt(argc, argv, "+n:d:m:o:")) != -1;) {
        if (option == 'n') limit = strtoull(optarg, NULL, 10);
        else if (option == 'd') delay = atol(optarg);
        else if (option == 'm') megabytes = atol(optarg);
        else if (option == 'o') path = optarg;
        else errx(2, "%s", usage);
    }
    if (!path || optind == argc) errx(2, "%s", usage);
    pid_t pid = trace(argv + optind, limit, delay);
    if (!branch_count) errx(1, "the program took no branch");
    FILE *out = fopen(path, "wb");
    if (!out) err(1, "%s", path);
    put_file(out, pid, basename(argv[optind]), megabytes << 20);
    if (fclose(out)) err(1, "%s", path);
    return 0;
}
