//! `--hugify`: the hot code is marked for huge pages, in the file's mapping or in a copy.

use crate::added_code::assert_catches;
use crate::architecture::{QEMU, with_bti};
use crate::common::{Folder, stderr};

crate::tests!(
    hot_code_gets_huge_pages,
    a_library_stays_shared,
    a_copy_stands_in_where_the_kernel_refuses,
    small_libraries_of_a_folder_are_not_padded,
    a_library_without_an_initializer_is_left_and_says_so,
);

/// `show` prints the mappings. Given a command, `main` runs that where `madvise` refuses `MADV_COLLAPSE`.
const PROGRAM: &str = r#"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int show(void);
#ifndef ONLY_MAIN
static int is_ready;
__attribute__((constructor)) static void prepare(void) { is_ready = 1; }
int show(void) {
  char line[256];
  for (FILE *maps = fopen("/proc/self/smaps", "r"); fgets(line, sizeof line, maps);) fputs(line, stdout);
  return !is_ready;
}
#endif
int main(int count, char **words) {
  struct sock_filter rules[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_madvise, 0, 3),
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 32), BPF_JUMP(BPF_JMP | BPF_JEQ, 25, 0, 1),
    BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EINVAL), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  if (count == 1) return show();
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){6, rules}) || execv(words[1], words + 1);
}
"#;
const WITH_LIBRARY: &str = "-O2 -shared -fPIC app.c -o libshow.so";
const USER: &str = "-O2 -DONLY_MAIN app.c -L. -lshow -Wl,-rpath,'$ORIGIN' -o app";
/// Small writes leave the file on small pages.
const SCATTER: &str = "dd if=out of=scattered bs=4k status=none; chmod +x scattered";

fn with_source() -> Folder {
    let folder = Folder::new();
    folder.write("app.c", PROGRAM);
    folder
}

/// The name of the aligned mapping of code that is marked for huge pages, which is empty for a copy. A kernel that is
/// short of memory may give small pages, but it marks the mapping all the same.
#[track_caller]
fn assert_marked(maps: &str, is_right: impl Fn(&str) -> bool) {
    assert!(!maps.contains(" rwxp "), "{maps}");
    let mode = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    let lines = Vec::from_iter(maps.lines());
    let is_huge_code = |mapping: &[&str]| {
        let words = Vec::from_iter(mapping[0].split_whitespace());
        let is_aligned = |end| {
            u64::from_str_radix(end, 16)
                .unwrap()
                .is_multiple_of(2 << 20)
        };
        words[0].split('-').all(is_aligned)
            && words[1] == "r-xp"
            && mapping[mapping.len() - 1].contains(" hg")
            && is_right(words.get(5).unwrap_or(&""))
    };
    let mut mappings = lines.split_inclusive(|line| line.starts_with("VmFlags:"));
    assert!(mode.is_err() || mappings.any(is_huge_code), "{maps}");
}

fn hot_code_gets_huge_pages() {
    let folder = with_source();
    for flags in [
        "",
        "-no-pie -fno-pie",
        "-static",
        "-static-pie",
        "-fuse-ld=lld",
    ] {
        folder.shell(&format!(
            "gcc -O2 {flags} app.c -o app; rbolt app -o out --hugify --train {{}}"
        ));
        for tool in [
            "cp out stripped",
            "strip out -o stripped",
            // It fails on a static input too.
            "llvm-strip out -o stripped || ! llvm-strip app -o copy",
            "eu-strip out -o stripped",
        ] {
            let script = format!("{tool}; rbolt verify app stripped >log; readelf -lW stripped");
            let headers = folder.shell(&script);
            assert!(
                headers.contains("00000 0x200000 0x200000 R E 0x200000"),
                "{tool}: {headers}"
            );
            assert_marked(&folder.shell("./stripped"), |_| true);
        }
    }
}

fn a_library_stays_shared() {
    let folder = with_source();
    for (gcc, run) in [("aarch64-linux-gnu-gcc", QEMU), ("gcc", "")] {
        folder.shell(&format!(
            "{gcc} {WITH_LIBRARY}; {gcc} {USER}; mv libshow.so old.so
            rbolt old.so -o libshow.so --shuffle 1 --hugify; {run} ./app"
        ));
        assert!(folder.shell("rbolt info libshow.so").contains("huge pages"));
    }
    for script in ["./app", "./app ./app"] {
        assert_marked(&folder.shell(script), |name| name.ends_with("/libshow.so"));
    }
    folder.shell("cp old.so app; cp libshow.so out");
    let damage = (
        "58 9d e9 ..",
        ".. .. .. 01",
        "doesn't lead to the old entry point",
    );
    assert_catches(&folder, ".text.rbolt.huge", &[damage]);
}

fn a_copy_stands_in_where_the_kernel_refuses() {
    let folder = with_source();
    let rewrite = "rbolt app -o out --shuffle 1 --hugify >log";
    let script = format!("gcc -O2 app.c -o app; {rewrite}; {SCATTER}; ./app ./scattered");
    assert_marked(&folder.shell(&script), str::is_empty);
    let flags = with_bti();
    folder.shell(&format!(
        "aarch64-linux-gnu-gcc -O2 {flags} app.c -o app; {rewrite}; {SCATTER}; {QEMU} scattered"
    ));
}

fn small_libraries_of_a_folder_are_not_padded() {
    let folder = with_source();
    folder.shell(&format!(
        "gcc {WITH_LIBRARY}; gcc {USER}; mkdir old; mv app libshow.so old
        rbolt old -o new --hugify --shuffle 1"
    ));
    let has_it = |file| {
        folder
            .shell(&format!("rbolt info new/{file}"))
            .contains("huge pages")
    };
    assert_eq!(["app", "libshow.so"].map(has_it), [true, false]);
}

fn a_library_without_an_initializer_is_left_and_says_so() {
    let folder = with_source();
    folder.shell(&format!(
        "gcc -nostartfiles {WITH_LIBRARY}; rbolt libshow.so -o plain --shuffle 1"
    ));
    let output = folder.rbolt(&["libshow.so", "-o", "out", "--shuffle", "1", "--hugify"]);
    assert!(
        stderr(&output).contains("no DT_INIT"),
        "{}",
        stderr(&output)
    );
    assert!(folder.read("out") == folder.read("plain"));
}
