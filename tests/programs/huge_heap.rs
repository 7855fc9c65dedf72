//! `--huge-heap`: where it gives huge pages, that programs behave as before, and that the verifier catches damage.

use crate::added_code::assert_catches;
use crate::architecture::{QEMU, with_bti};
use crate::common::{Folder, stderr};

crate::tests!(
    the_heap_and_large_mappings_are_marked,
    programs_behave_as_before,
    limits_and_other_allocators_are_left_alone,
    it_says_where_it_can_do_nothing,
    a_folder_gets_it_in_its_executables,
    damage_is_caught,
    it_works_on_aarch64,
);

const SECTION: &str = ".text.rbolt.heap";
/// Of the heap's start, of its twentieth megabyte, of a large mapping and of a stack.
const BOTH: &str = "small huge huge small\n";
const ONLY_HEAP: &str = "small huge small small\n";
const ONLY_POOL: &str = "small small huge small\n";
const NEITHER: &str = "small small small small\n";

fn built(compiler: &str, flags: &str) -> Folder {
    let folder = Folder::new();
    let flags = format!("-O1 -fno-builtin -pthread {flags}");
    folder.compile(compiler, "tests/programs/huge_heap.c", &flags, "app");
    folder
}

fn rewritten(compiler: &str, flags: &str, options: &str) -> Folder {
    let folder = built(compiler, flags);
    folder.shell(&format!(
        "rbolt app -o out --shuffle 1 --huge-heap {options}"
    ));
    folder
}

/// What `show` prints on this machine, if it would print `marks` on one that allows a reserve.
fn here(marks: &'static str) -> &'static str {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let mode = read("/sys/kernel/mm/transparent_hugepage/enabled");
    let is_strict = read("/proc/sys/vm/overcommit_memory").trim() == "2";
    match mode.is_empty() || mode.contains("[never]") || is_strict {
        true => NEITHER,
        false => marks,
    }
}

fn the_heap_and_large_mappings_are_marked() {
    for (compiler, flags, options, marks) in [
        ("gcc", "", "", BOTH),
        ("gcc", "-no-pie -fno-pie -Wl,-z,now", "--hugify", BOTH),
        ("gcc", "-fcf-protection -Wl,-z,ibtplt", "--hugify", BOTH),
        ("gcc", "-fuse-ld=mold", "", BOTH),
        ("clang", "-fuse-ld=lld", "--hugify", BOTH),
        ("gcc", "-fno-plt", "", ONLY_HEAP),
        ("musl-gcc", "", "", ONLY_POOL),
    ] {
        let folder = rewritten(compiler, flags, options);
        assert_eq!(folder.shell("./app show"), NEITHER);
        for strip in [
            "cp out stripped",
            "strip out -o stripped",
            "llvm-strip out -o stripped",
        ] {
            let script = format!("{strip}; rbolt verify app stripped >log; ./stripped show");
            assert_eq!(folder.shell(&script), here(marks), "{flags}: {strip}");
        }
        assert!(folder.shell("rbolt info out").contains("huge heap"));
    }
}

fn programs_behave_as_before() {
    for (compiler, flags) in [("gcc", ""), ("gcc", "-fno-plt"), ("gcc", "-fuse-ld=mold")] {
        rewritten(compiler, flags, "").shell(
            "for way in threads odd addresses data unseen-thread unseen-map environment; do
               ./app $way > before; ./out $way > after
               diff <(grep -v ^_= before) <(grep -v ^_= after)
             done
             /lib64/ld-linux-x86-64.so.2 ./out odd",
        );
    }
}

fn limits_and_other_allocators_are_left_alone() {
    let folder = rewritten("gcc", "", "");
    for limit in ["-v", "-d"] {
        assert_eq!(
            folder.shell(&format!("ulimit {limit} 4000000; ./out show")),
            NEITHER
        );
    }
    assert_eq!(
        folder.shell("MALLOC_TRIM_THRESHOLD_=100000 ./out show"),
        here(ONLY_POOL)
    );
    // Its leak checker would fail the run for a block that start-up code kept.
    rewritten("gcc", "-fsanitize=leak", "").shell("./out threads");
}

fn it_says_where_it_can_do_nothing() {
    for (flags, cause) in [
        ("-static", "a static program's allocator"),
        ("-shared -fPIC", "only for executables"),
        ("-Dmalloc=valloc -fno-plt", "calls neither"),
    ] {
        let folder = built("gcc", flags);
        folder.shell("rbolt app -o plain --shuffle 1");
        let output = folder.rbolt(&["app", "-o", "out", "--shuffle", "1", "--huge-heap"]);
        assert!(stderr(&output).contains(cause), "{}", stderr(&output));
        assert!(folder.read("out") == folder.read("plain"));
    }
}

fn a_folder_gets_it_in_its_executables() {
    let script = "mkdir old; mv app old
        rbolt old -o new --huge-heap --train '{}/app threads' >log; new/app show";
    assert_eq!(built("gcc", "").shell(script), here(BOTH));
}

fn damage_is_caught() {
    const NOT_ON: &str = "doesn't go on as its PLT entry did";
    const NOT_OWN: &str = "may take the program's memory for its own";
    let folder = rewritten("gcc", "", "");
    assert_catches(
        &folder,
        SECTION,
        &[
            (
                "01 e8 .. .. .. ..",
                ".. .. .. .. .. 7f",
                "other than malloc and free",
            ),
            // `free(rdx)`, `brk(edi + edi)`, a new limit, `O_WRONLY` and `MADV_DONTNEED`.
            ("48 89 c7 e8", ".. .. d7", "may free the program's memory"),
            ("31 ff b8 0c 00 00 00", "01", "may change a limit"),
            ("31 d2 49 89 e2", "01", "may change a limit"),
            ("ba 00 00 08 00", ".. 01", "may change a file"),
            ("ba 0e 00 00 00", ".. 04", "have the kernel change"),
            ("b8 03 00 00 00 0f 05", ".. 3b", "not on its list"),
            ("48 89 c3 bf", "53 89 c3", "not aligned"),
            // The same block is freed twice.
            (
                "58 5b 48 89 c7",
                ".. .. .. .. df",
                "may free the program's memory",
            ),
            // The pin and the pool's end come from other registers.
            ("48 89 05", ".. .. 0d", NOT_OWN),
            ("48 89 3d", ".. .. 0d", NOT_OWN),
            ("59 ff 25 .. .. .. ..", ".. .. .. .. .. .. 7f", NOT_ON),
            ("48 8b 05 .. .. .. .. 48 29", ".. .. 15", NOT_ON),
            ("48 29 c8 59 c3", ".. .. .. 5a", "leaves with a register"),
            ("48 8b 3d", ".. .. 15", "have the kernel change"),
        ],
    );
}

fn it_works_on_aarch64() {
    const GCC: &str = "aarch64-linux-gnu-gcc";
    for (flags, options) in [(with_bti(), "--hugify"), ("-no-pie".to_owned(), "")] {
        // An old QEMU takes long over the large mapping with which a hook tests for room.
        let folder = rewritten(GCC, &format!("{flags} -DPIECES=4"), options);
        folder.shell(&format!(
            "for way in threads odd environment; do {QEMU} out $way >log; done"
        ));
        // QEMU passes on neither advice nor limits, but shows the calls.
        let calls = folder.shell(&format!("{QEMU} -strace out addresses 2>&1 || true"));
        let before = calls.rsplit_once(" prlimit64(").unwrap().0.lines();
        let last = Vec::from_iter(before.rev().skip(1).take(2)).concat();
        // It leaves the heap of a position-independent program no room.
        let given_back = [",268435456)", " brk("].map(|call| last.contains(call));
        let expected = [true, options.is_empty()].map(|it| it && here(BOTH) == BOTH);
        assert_eq!(given_back, expected, "{last}");
    }
    assert_catches(
        &rewritten(GCC, "", ""),
        SECTION,
        &[
            (
                "10 .. .. 91 11 02 40 f9",
                ".. .. 3f",
                "other than malloc and free",
            ),
            (
                "20 02 3f d6 00 00 00 91",
                ".. .. .. .. 20",
                "may free the program's memory",
            ),
            ("03 00 00 f9", "04", "may take the program's memory"),
            ("00 00 02 cb", "40", "doesn't go on as its PLT entry did"),
            ("e2 0f c1 a8 c0 03 5f d6", "e4", "leaves with a register"),
        ],
    );
}
