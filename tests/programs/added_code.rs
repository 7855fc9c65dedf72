//! The verifier catches each way in which a probe, a run-time routine or the start-up code of `--hugify` could do harm.

use object::{Object, ObjectSection};

use crate::common::Folder;
use crate::inspect;

crate::tests!(
    rules_that_are_switched_off,
    changed_probes,
    changed_routines,
    changed_start_up,
    counters_that_can_run,
);

const INSTRUMENT: &str = "rbolt instrument app -o out";

fn built(case: &str, flags: &str) -> Folder {
    let folder = Folder::new();
    let flags = format!("-O2 -pthread -fexceptions {flags}");
    folder.compile(
        "gcc",
        &format!("tests/programs/cases/{case}"),
        &flags,
        "app",
    );
    folder
}

/// `out`, which is sound.
fn rewritten(flags: &str, command: &str) -> Folder {
    let folder = built("unwinds_anywhere.c", flags);
    let said = folder.shell(&format!("{command} >log; rbolt verify app out"));
    assert!(said.contains("verified"));
    folder
}

/// Hexadecimal bytes, where `..` is any byte, or leaves one as it is.
fn pattern(text: &str) -> Vec<Option<u8>> {
    let bytes = text.split(' ');
    bytes
        .map(|byte| u8::from_str_radix(byte, 16).ok())
        .collect()
}

#[track_caller]
fn assert_rejects(folder: &Folder, bytes: Vec<u8>, cause: &str, damage: &str) {
    folder.write("damaged", bytes);
    match rbolt::verify(&folder.path("app"), &folder.path("damaged")) {
        Ok(_) => panic!("no alarm for {damage}"),
        Err(error) => assert!(error.to_string().contains(cause), "{damage}: {error}"),
    }
}

/// Each damage replaces the first match of a pattern in `section` of `out`, and must be caught with its cause.
#[track_caller]
pub fn assert_catches(folder: &Folder, section: &str, damages: &[(&str, &str, &str)]) {
    let sound = folder.read("out");
    let elf = inspect::parse(&sound);
    let (start, size) = elf.section_by_name(section).unwrap().file_range().unwrap();
    for &(old, new, cause) in damages {
        let (mut bytes, wanted) = (sound.clone(), pattern(old));
        let content = &mut bytes[start as usize..][..size as usize];
        let place = content.windows(wanted.len()).position(|found| {
            let mut pairs = found.iter().zip(&wanted);
            pairs.all(|(&found, wanted)| wanted.is_none_or(|wanted| wanted == found))
        });
        let place = place.unwrap_or_else(|| panic!("{section} lacks {old}"));
        for (byte, new) in content[place..].iter_mut().zip(pattern(new)) {
            *byte = new.unwrap_or(*byte);
        }
        assert_rejects(folder, bytes, cause, &format!("{new} for {old}"));
    }
}

fn rules_that_are_switched_off() {
    let folder = built("unwinds_anywhere.c", "");
    for (rule, command, cause) in [
        ("LiveFlags", INSTRUMENT, "changes flags that may be live"),
        ("ProbeHandlers", INSTRUMENT, "has a wrong exception handler"),
        ("ProbeRows", INSTRUMENT, "has a wrong unwind row"),
        ("StackAtLandingPads", INSTRUMENT, "has a wrong unwind row"),
        ("UnwindersRegisters", INSTRUMENT, "has a wrong unwind row"),
        (
            "BranchHandlers",
            "rbolt app -o out --shuffle 1",
            "exception handler",
        ),
    ] {
        let command = format!("RBOLT_WITHOUT_RULE={rule} {command}");
        folder.assert_refuses(&command, cause);
        folder.shell(&format!("{command} --no-verify"));
        folder.assert_refuses("rbolt verify app out", cause);
    }
    folder.shell(r#"echo 'int main() { return *(volatile int __seg_gs *)8; }' | gcc -xc - -o app"#);
    folder.shell(INSTRUMENT);
    folder.assert_refuses(
        &format!("RBOLT_WITHOUT_RULE=CounterBase {INSTRUMENT}"),
        "uses gs",
    );
}

fn changed_probes() {
    const INCREMENT: &str = "65 48 ff 05 .. .. .. ..";
    const STORE_AND_POP: &str = "65 48 89 05 .. .. .. .. 58 48 8d a4 24 80";
    let folder = rewritten("", INSTRUMENT);
    assert_catches(
        &folder,
        ".text.hot",
        &[
            // A counter before the added memory, and one that is past it only in the last set.
            (INCREMENT, ".. .. .. .. .. .. .. ff", "uses gs"),
            (
                INCREMENT,
                ".. .. .. .. .. .. 40 ..",
                "differs from its origin",
            ),
            (INCREMENT, "64", "differs from its origin"),
            (
                STORE_AND_POP,
                ".. .. .. .. .. .. .. ff",
                "uses the program's memory",
            ),
            (
                STORE_AND_POP,
                ".. .. .. .. .. .. .. .. 59",
                "changes a register",
            ),
            (
                STORE_AND_POP,
                ".. .. .. .. .. .. .. .. .. .. .. .. .. 88",
                "the probe at",
            ),
            (
                "48 8d 64 24 80 50",
                ".. .. .. .. 88",
                "differs from its origin",
            ),
            (
                "48 8d 64 24 80 ff 35 ..",
                ".. .. .. .. .. .. .. 01",
                "reads the program's memory",
            ),
            // The site is not pushed, so the routine would pop too much.
            ("68 .. .. 00 00 e8", "b8", "the probe at"),
            (
                "48 8d 64 24 80 e8 ..",
                "0f 1f 44 00 00",
                "verification failed",
            ),
        ],
    );
    // A library's routine must pick one of its sets, and a place within that.
    let folder = built("nothing_is_free.c", "-fPIC -shared");
    folder.shell(INSTRUMENT);
    const STORES: &str = "may store to the program's memory";
    assert_catches(
        &folder,
        ".text.rbolt",
        &[
            ("c1 ee 1a", ".. .. 19", STORES),
            ("81 e1 f8 ff", ".. .. .. .. ff", STORES),
        ],
    );
    // With only one set, its probes keep the flags in `rax`.
    folder.shell("rbolt app -instrument -o out");
    assert_catches(
        &folder,
        ".text.hot",
        &[
            ("04 7f 9e 58", ".. 7e", "changes flags"),
            ("9f 0f 90 c0", ".. .. 92", "changes flags"),
            ("04 7f 9e 58", ".. .. fc", "changes a register"),
        ],
    );
}

fn changed_routines() {
    const CHANGED: &str = "leaves with a register, the flags or the stack changed";
    const STORES: &str = "may store to the program's memory";
    let folder = rewritten("", INSTRUMENT);
    assert_catches(
        &folder,
        ".text.rbolt",
        &[
            ("5e 5a 59 58 c2", "5a 5e", CHANGED),
            ("04 7f 9e", ".. .. 9f", CHANGED),
            ("9d c2 80 00", "58", CHANGED),
            ("59 c2 80 00", ".. .. 88", "doesn't return to its caller"),
            ("c2 90 00", ".. 98", "leaves the stack pointer changed"),
            // The state's address, the mask of a set's number, and the hash's width.
            (
                "48 8d 1d .. .. .. 00",
                ".. .. .. .. .. .. ff",
                "the program's memory",
            ),
            ("48 83 e1 3f", ".. .. .. 7f", STORES),
            ("48 c1 ea 34", ".. .. .. 20", STORES),
            (
                "f3 48 0f ae dd",
                ".. .. .. .. d8",
                "a base that has no bound",
            ),
            // `kill` for `sched_yield`, and the counter file mapped over the program.
            ("b8 18 00 00 00 0f 05", ".. 3e", "not on its list"),
            (
                "48 8d 3d .. .. .. 00 48 be",
                ".. .. .. .. .. .. ff",
                "have the kernel change",
            ),
        ],
    );
    let elsewhere = (
        "e8 .. .. .. .. e9",
        ".. .. .. .. .. .. 01",
        "the old initializer",
    );
    assert_catches(&folder, ".text.rbolt.init", &[elsewhere]);
    // The first row of the check, which has pushed `rcx`.
    assert_catches(
        &folder,
        ".eh_frame",
        &[("41 0e 10 82 02", ".. .. .. 81", "wrong unwind row")],
    );
}

fn changed_start_up() {
    const CHANGED: &str = "leaves with a register, the flags or the stack changed";
    let folder = rewritten("", "rbolt app -o out --shuffle 1 --hugify");
    assert_catches(
        &folder,
        ".text.rbolt.huge",
        &[
            (
                "58 9d e9 .. ..",
                ".. .. .. 01",
                "doesn't lead to the old entry point",
            ),
            ("5a 59 58 9d", "59 5a", CHANGED),
            ("59 58 9d e9", ".. .. 58", CHANGED),
            ("b8 1c 00 00 00 0f 05", ".. 3b", "not on its list"),
            // `MAP_FIXED` for `MAP_FIXED_NOREPLACE`, and a copy to the old code.
            (
                "41 ba 22 00 10 00",
                ".. .. 32 .. 00",
                "have the kernel change",
            ),
            (
                "4b 8d 3c 26",
                ".. .. .. 24",
                "may store to the program's memory",
            ),
        ],
    );
}

fn counters_that_can_run() {
    let folder = rewritten("", INSTRUMENT);
    let mut bytes = folder.read("out");
    let count = inspect::parse(&bytes).elf_program_headers().len();
    let mut headers = (0..count).map(|index| 64 + 56 * index);
    let last_load = headers.rfind(|&header| bytes[header..][..4] == [1, 0, 0, 0]);
    bytes[last_load.unwrap() + 4] |= 1;
    assert_rejects(&folder, bytes, "writable", "executable counters");
}
