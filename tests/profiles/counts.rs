//! Instrumentation counts exactly.

use crate::common::{Folder, require};
use crate::{calls_to, converted, exact, explicit, records};

#[test]
fn counts_are_those_worked_out_on_paper() {
    // As a library it gets the locked kind of probe.
    for flags in ["-static", "-static-pie", "-pie -Wl,-q", "-shared"] {
        let folder = Folder::new();
        let expected = exact(&folder, flags);
        folder.shell("./app; rbolt instrument app -o counting; ./counting");
        let found = converted(&folder, "counting.profile", "app");
        assert_eq!(explicit(found), expected, "{flags}");
    }
}

#[test]
fn counts_of_a_stripped_file_apply_to_the_one_with_symbols() {
    for flags in ["-static -Wl,--build-id", "-static -Wl,--build-id=none"] {
        let folder = Folder::new();
        let expected = exact(&folder, flags);
        folder.shell("strip app -o bare; rbolt instrument bare -o counting; ./counting");
        let found = converted(&folder, "counting.profile", "app");
        assert_eq!(explicit(found), expected, "{flags}");
    }
}

#[test]
fn counts_equal_those_of_llvm_bolt_wherever_it_has_any() {
    require(&["llvm-bolt"]);
    for source in ["tests/programs/cases/switches.c", "tests/profiles/ticks.c"] {
        let folder = Folder::new();
        // To llvm-bolt, padding is a block of its own, and a cold part a function.
        let flags =
            "-O2 -fno-align-loops -fno-align-jumps -fno-reorder-blocks-and-partition -Wl,-q,-znow";
        folder.compile("gcc", source, flags, "app");
        folder.shell(
            "llvm-bolt app -instrument -instrumentation-file=theirs.fdata -o theirs; ./theirs
             rbolt instrument app -o counting; ./counting",
        );
        let ours = converted(&folder, "counting.profile", "app");
        let mut theirs = records(&folder, "theirs.fdata");
        // Calls from what it can't instrument have no source.
        theirs.retain(|[from, to], count| {
            let is_unexplained = from.0 == "[unknown]";
            assert!(!is_unexplained || calls_to(&ours, to.0.split('/').next().unwrap()) >= *count);
            !is_unexplained
        });
        assert!(theirs.len() > 15, "{theirs:?}");
        let differing: Vec<_> = theirs
            .iter()
            .map(|(places, count)| (places, count, ours.get(places)))
            .filter(|&(_, theirs, ours)| Some(theirs) != ours)
            .collect();
        assert!(differing.is_empty(), "{source}: {differing:x?}");
    }
}
