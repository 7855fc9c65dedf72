//! AArch64 programs whose copies lie beyond a branch's reach of the old code. The matrix has `far_*` cases too.

use object::Object;

use crate::architecture::{QEMU, with_bti};
use crate::common::{Folder, stderr};
use crate::inspect;
use crate::verification::Subject;

crate::tests!(
    changed_far_jumps_are_caught,
    rules_that_are_switched_off,
    training_counts_calls_and_the_copies_run,
    start_up_code_reaches_the_old_code,
    a_program_beyond_two_gibibytes_is_refused,
);

const GXX: &str = "aarch64-linux-gnu-g++";
const CASE: &str = "far_copies.cpp";

fn built(flags: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(GXX, &format!("tests/programs/cases/{CASE}"), flags, "app");
    folder
}

fn changed_far_jumps_are_caught() {
    let subject = Subject::new(GXX, CASE, &format!("-O2 -DSIZE=200 {}", with_bti()));
    let elf = subject.elf();
    let word = |address: u64| {
        let bytes = inspect::bytes_at(&elf, address..address + 4);
        u32::from_le_bytes(bytes.try_into().unwrap())
    };
    // `adrp`, then `add`, then `br`, `blr` or `ret`.
    let is_far = |&address: &u64| {
        word(address) & 0x9f00_0000 == 0x9000_0000 && word(address + 8) >> 24 == 0xd6
    };
    let jumps_in = |name| {
        let code = subject.section(name);
        Vec::from_iter((code.start..code.end - 8).step_by(4).filter(is_far))
    };
    let patches = jumps_in(".text");
    let exits = [".text.hot", ".text.warm", ".text.cold"]
        .map(jumps_in)
        .concat();
    assert!(patches.len() > 4 && exits.len() > 4);
    for (jumps, cause) in [(&patches, "changed for no reason"), (&exits, "")] {
        // The page, the offset in it, and the register.
        for (byte, bits) in [(1, 1), (5, 0x10), (8, 0x20)] {
            subject.assert_catches(jumps.iter().map(|it| it + byte), bits, cause);
        }
    }
    // The push before a patch, and the mark and the pop after it.
    subject.assert_catches(patches.iter().map(|it| it - 4), 1, "changed for no reason");
    let texts = [".text.hot", ".text.warm", ".text.cold"].map(|name| subject.section(name));
    let pops =
        (texts.into_iter().flat_map(|it| it.step_by(4))).filter(|&it| word(it) == 0xa8c1_7ff0);
    for (offset, bits) in [(0, 1), (4, 0x80)] {
        subject.assert_catches(
            pops.clone().map(|it| it - offset),
            bits,
            "changed for no reason",
        );
    }
    // `br` for `ret`.
    let returns = exits.iter().filter(|&&it| word(it + 8) >> 16 == 0xd65f);
    subject.assert_catches(returns.map(|it| it + 10), 0x40, "finds no mark");
}

fn rules_that_are_switched_off() {
    let folder = built(&format!("-O2 -DSIZE=200 {}", with_bti()));
    for (rule, cause) in [
        ("FarRows", "has a wrong unwind row"),
        ("FarRegisters", "which may be read"),
        ("Landings", "inside the jump that was patched in"),
    ] {
        for command in ["--shuffle 1", "instrument"] {
            let said = stderr(&folder.try_shell(&format!(
                "RBOLT_WITHOUT_RULE={rule} rbolt {command} app -o out"
            )));
            assert!(said.contains(cause), "{rule}: {said}");
        }
    }
}

fn training_counts_calls_and_the_copies_run() {
    for flags in ["-pie", "-static", &with_bti()] {
        let folder = built(&format!("-O2 -DSIZE=200 {flags}"));
        let records = folder.shell(&format!(
            "rbolt instrument app -o counting --profile-dir counts; {QEMU} counting >log
            rbolt profile convert counts --binary app -o app.fdata >log; cat app.fdata"
        ));
        let is_call = |line: &str| line.starts_with("1 main ") && line.ends_with(" 1 choose 0 0 6");
        assert!(records.lines().any(is_call), "{records}");
        let trace = folder.shell(&format!(
            "rbolt app -o out --hugify --huge-heap --train '{QEMU} {{}}' >log; cmp <({QEMU} app) <({QEMU} out)
            {QEMU} -d in_asm -D trace out >log; grep '^IN:' trace | sort -u"
        ));
        for name in ["main", "thrower", "catcher", "choose", "compare"] {
            assert!(trace.contains(&format!("IN: {name}\n")), "{name}: {trace}");
        }
    }
}

fn start_up_code_reaches_the_old_code() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        r"#include <stdlib.h>
        static volatile char big[200 << 20];
        void *volatile block;
        int main(void) { free(block = malloc(9)); return big[7]; }",
    );
    let gcc = "aarch64-linux-gnu-gcc -O2";
    folder.shell(&format!(
        "{gcc} {} app.c -o app; rbolt app -o out --shuffle 1 --hugify --huge-heap --fatal-warnings; {QEMU} out
        {gcc} -fPIC -shared app.c -o libold.so; rbolt libold.so -o libnew.so --shuffle 1 --hugify --fatal-warnings
        {gcc} -L. -lnew -Wl,-rpath,. -o app; {QEMU} app",
        with_bti()
    ));
    for (file, section) in [
        ("out", ".text.rbolt.heap"),
        ("libnew.so", ".text.rbolt.huge"),
    ] {
        assert!(
            inspect::parse(&folder.read(file))
                .section_by_name(section)
                .is_some()
        );
    }
}

fn a_program_beyond_two_gibibytes_is_refused() {
    let folder = built("-O2 -DSIZE=2500");
    for command in ["--shuffle 1", "instrument"] {
        folder.assert_refuses(&format!("rbolt {command} app -o out"), "2 GiB reach");
    }
}
