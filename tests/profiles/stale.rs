//! A profile applies to a later build.

use crate::common::Folder;
use crate::{calls_to, converted, exact, explicit, ticks, warnings};

#[test]
fn counts_follow_code_that_moved() {
    for strip in ["true", "strip app"] {
        let folder = Folder::new();
        exact(&folder, "-static");
        folder.shell(&format!(
            "{strip}; rbolt instrument app -o counting; ./counting"
        ));
        let expected = exact(&folder, "-static-pie");
        let found = converted(&folder, "counting.profile", "app");
        assert_eq!(explicit(found), expected, "{strip}");
        let said = warnings(&folder, "rbolt app -o out --data counting.profile; ./out");
        assert!(
            said.contains("another build: 100.0% of it matched"),
            "{said}"
        );
    }
}

#[test]
fn an_edited_function_stays_hot_and_so_does_the_new_one_that_it_calls() {
    let folder = ticks("");
    folder.shell(
        "./counting
         sed -i 's/if (i % 4) tick(i);/if (sink == 77) sink = 3; & else if (i % 8) added(i);/
                 s/^static void (.volatile pointer.*/& static __attribute__((noipa)) void added(int n) { sink += n; }/' ticks.c
         gcc -O2 -pthread ticks.c -o app
         rbolt app -o out --data profile --report=report.json; ./out threads",
    );
    assert_eq!(
        calls_to(&converted(&folder, "profile", "app"), "tick"),
        1000
    );
    let report = folder.json("report.json");
    let functions = report["functions"].as_array().unwrap();
    for name in ["ticks", "tick", "added"] {
        let function = functions.iter().find(|function| function["name"] == name);
        assert!(
            function.is_some_and(|function| function["calls"].as_u64() > Some(0)),
            "{name}"
        );
    }

    folder.shell(
        "rbolt profile convert profile --binary app -o carried
         rbolt app -o again --data carried; cmp out again",
    );
}

#[test]
fn the_profile_of_another_program_is_refused() {
    let folder = ticks("");
    folder.shell("./counting");
    exact(&folder, "-static");
    folder.assert_refuses("rbolt app -o out --data profile", "matches nothing in app");
    folder.shell("gcc -O1 -pthread ticks.c -o one; gcc -O2 -pthread ticks.c -o two");
    folder.shell("for name in one two; do rbolt instrument $name -o counting --profile-dir both; ./counting; done");
    folder.assert_refuses("rbolt app -o out --data both", "other programs only");
}

#[test]
fn at_another_optimization_level_a_block_is_known_by_what_it_calls() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        "volatile int sink;
         __attribute__((noipa)) void often(void) { sink++; }
         __attribute__((noipa)) void seldom(void) { sink--; }
         int main(void) {
           for (int i = 0; i < 1000; i++) {
             if (i % 100 == 0) seldom(), sink = i * 3;
             else often(), sink = i * 5;
           }
         }",
    );
    folder.shell(
        "gcc -O0 app.c -o app; rbolt instrument app -o counting; ./counting; gcc -Os app.c -o app",
    );
    let found = converted(&folder, "counting.profile", "app");
    let from_main = |callee: &str| {
        let mut calls = found
            .iter()
            .filter(|([from, to], _)| from.0 == "main" && to.0 == callee);
        calls.next().map(|(_, &count)| count)
    };
    assert_eq!(["often", "seldom"].map(from_main), [Some(990), Some(10)]);
}
