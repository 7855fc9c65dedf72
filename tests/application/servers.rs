//! Training and recording servers.

use crate::common::{Folder, stderr};
use crate::{as_other_user, with_tree};

fn with_server() -> Folder {
    let folder = Folder::new();
    folder.compile("gcc", "tests/application/sources/server.c", "-O2", "server");
    folder.shell("chmod 755 .");
    folder
}

/// How often the report says that a function was called.
fn calls(folder: &Folder, name: &str) -> u64 {
    let report = folder.json("r.json");
    let mut functions = report["functions"].as_array().unwrap().iter();
    functions
        .find(|it| it["name"] == name)
        .map_or(0, |it| it["calls"].as_u64().unwrap())
}

#[test]
fn the_program_keeps_both_its_names_and_its_neighbours() {
    let folder = with_server();
    let names = folder.shell(
        "ln -s server other; echo near > file
        rbolt -q other -o out --train '{}; basename {}; basename $(realpath {}); cat $(dirname $(realpath {}))/file'",
    );
    assert_eq!(names, "other\nserver\nnear\n");
}

#[test]
fn another_user_can_count_but_cannot_list_the_counts() {
    let (folder, other) = (with_server(), as_other_user());
    let modes = folder.shell(&format!(
        "rbolt -q server -o out --report=r.json --train '{other} {{}}; stat -c %a $RBOLT_TRAINING/.. $RBOLT_TRAINING $RBOLT_TRAINING/0'"
    ));
    assert_eq!(
        modes,
        if other.is_empty() {
            "711\n711\n700\n"
        } else {
            "711\n711\n1733\n"
        }
    );
    assert_eq!(calls(&folder, "warm_up"), 100_000);
}

#[test]
fn a_server_may_be_stopped_by_a_signal_or_detach_itself() {
    for workload in [
        "timeout 0.3 {} endless",
        "{} endless & sleep 0.3; kill $!; wait $!",
        "{} daemon",
    ] {
        let folder = with_server();
        folder.shell(&format!(
            "rbolt server -o out --fatal-warnings --report=r.json --train '{workload}'"
        ));
        assert!(calls(&folder, "serve") >= 100_000, "{workload}");
    }
    with_server().assert_refuses(
        "rbolt server -o out --train '{}; kill -SEGV $$'",
        "the workload failed",
    );
}

#[test]
fn a_warm_up_can_be_left_out() {
    let folder = with_server();
    let load = |reset: &str| {
        format!(
            "until [ -e warm ]; do sleep 0.01; done; rbolt profile reset {reset}; touch go; wait; rm warm go"
        )
    };
    folder.shell(&format!(
        "rbolt server -o out --report=r.json --train '{{}} waiting & {}'",
        load("")
    ));
    assert_eq!(
        (calls(&folder, "warm_up"), calls(&folder, "serve") > 0),
        (0, true)
    );

    let optimize = "rbolt server -o out --data counts --report=r.json";
    folder.shell(&format!("rbolt instrument server -o counting --profile-dir counts; ./counting; ./counting waiting & {}; ./counting; {optimize}", load("counts")));
    assert_eq!(calls(&folder, "warm_up"), 100_000);
    let output = folder.try_shell(&format!("rm counts/*.counts; ./counting; {optimize}"));
    assert!(
        stderr(&output).contains("it is ignored"),
        "{}",
        stderr(&output)
    );
    assert_eq!(calls(&folder, "warm_up"), 100_000);
}

#[test]
fn a_librarys_threads_count_exactly_in_sets_of_their_own() {
    let folder = with_tree("");
    folder.write(
        "threads.c",
        "#include <pthread.h>
        unsigned long collatz(unsigned long);
        void *run(void *x) { for (int i = 0; i < 300000; i++) collatz(i); return x; }
        int main(void) {
          pthread_t threads[8];
          for (int i = 0; i < 8; i++) pthread_create(threads + i, 0, run, 0);
          for (int i = 0; i < 8; i++) pthread_join(threads[i], 0);
        }",
    );
    folder.shell(
        "rbolt instrument tree/lib/libwork.so -o libwork.so --profile-dir counts
        gcc -O2 threads.c -L. -lwork -Wl,-rpath,$PWD -o threads; ./threads
        rbolt tree/lib/libwork.so -o out --data counts --report=r.json; cp counts/*.counts counters",
    );
    assert_eq!(calls(&folder, "collatz"), 8 * 300_000);
    let bytes = folder.read("counters");
    let used = bytes
        .chunks(bytes.len() / 64)
        .filter(|set| set[64..].iter().any(|&byte| byte != 0));
    assert!(used.count() >= 4);
}

#[test]
fn a_running_service_is_recorded_with_its_workers_and_forecasts() {
    let folder = with_server();
    let shown = folder.shell(
        "./server endless & server=$!; trap 'kill $server $worker' EXIT
        until worker=$(pgrep -P $server); do sleep 0.01; done; kill -STOP $server
        rbolt record -o sampled --pid $server --duration 500ms; kill -CONT $server $worker
        grep -qa rbf1 sampled; perf script -i sampled -F ip,sym 2> /dev/null | grep -c serve > /dev/null
        rbolt profile show sampled --binary server --top 2",
    );
    assert!(shown.contains("%  serve\n"), "{shown}");
    folder.assert_refuses("rbolt record --pid 2147483647", "no such process");
}

#[test]
fn a_duration_follows_a_daemon_and_ends_it() {
    let folder = with_server();
    let shown = folder.shell("rbolt record -o sampled --duration 20s -- ./server daemon; rbolt profile show sampled --binary server --top 2");
    assert!(shown.contains("%  serve\n"), "{shown}");
    folder.shell("rbolt record -o sampled --duration 0.3 -- $PWD/server endless; ! pgrep -f \"^$PWD/server\"");
    let output = folder.try_shell("rbolt record -o sampled -- ./server daemon");
    assert!(
        stderr(&output).contains("--duration follows them"),
        "{}",
        stderr(&output)
    );
}

#[test]
fn a_job_from_before_an_exec_is_left_running() {
    let folder = with_server();
    folder.shell("sh -c 'sleep 30 > /dev/null 2>&1 & echo $! > job; exec rbolt -q server -o out --train {}'; kill $(cat job)");
}

#[test]
fn a_file_that_the_workload_moves_beside_the_program_is_not_lost() {
    let folder = with_server();
    let kept = folder.shell(
        "mkdir inbox; echo work > inbox/job; touch -d yesterday inbox/job
        rbolt -q server -o out --train '{}; cd $(dirname {}); mv inbox/job done'; cat done",
    );
    assert_eq!(kept, "work\n");
}
