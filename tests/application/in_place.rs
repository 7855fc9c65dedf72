//! `--backup` and `rbolt restore`.

use std::process::Stdio;
use std::time::Instant;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::common::{Folder, rbolt_path};
use crate::{DESCRIBE, with_tree};

fn describe(folder: &Folder) -> String {
    folder.shell(&format!("{DESCRIBE}; describe tree"))
}

fn with_links() -> Folder {
    let folder = with_tree("");
    folder.shell("ln tree/lib/libwork.so tree/share/second; chmod 2750 tree/lib/libwork.so; setfattr -n user.mark -v 1 tree/lib/libwork.so");
    folder
}

#[test]
fn restore_gives_back_the_tree_from_this_file_system_or_another() {
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    for backup in [
        "old".into(),
        elsewhere.path().join("old").display().to_string(),
    ] {
        let folder = with_links();
        let before = describe(&folder);
        let kept = folder.shell(&format!(
            "rbolt -q tree -o tree --backup {backup} --train '{{}}/bin/app; touch {{}}/litter' > /dev/null
            rbolt info tree/share/second > /dev/null; tree/bin/app > /dev/null; stat -c '%a %h' tree/share/second"
        ));
        assert_eq!(kept, "2750 2\n");
        folder.assert_refuses(
            &format!("rbolt tree -o tree --backup {backup} --shuffle 1"),
            "earlier run",
        );
        assert!(
            folder
                .shell(&format!("rbolt restore {backup}"))
                .starts_with("put back 1 file")
        );
        assert_eq!(describe(&folder), before);
        assert!(
            folder
                .shell(&format!("rbolt restore {backup}"))
                .starts_with("nothing to put back")
        );
    }
}

#[test]
fn one_file_can_be_restored_too() {
    with_tree("").shell(
        "cp tree/bin/app original; ln -s tree/bin/app link; rbolt link -o link --backup old --shuffle 1
        rbolt verify original tree/bin/app; rbolt restore old; cmp original tree/bin/app; [ -L link ]",
    );
}

#[test]
fn a_file_that_was_changed_since_is_not_overwritten() {
    let folder = with_tree("");
    folder.shell("cp -r tree original; rbolt tree -o tree --backup old --shuffle 1; strip tree/bin/unused; cp tree/bin/unused changed");
    let output = folder.try_shell("rbolt restore old");
    assert_eq!(output.status.code(), Some(1));
    folder.shell("cmp changed tree/bin/unused; cmp {original,old/originals}/bin/unused; cmp {original,tree}/bin/app");
    folder.assert_refuses("rbolt restore tree", "no backup");
}

#[test]
fn a_tree_that_names_itself_is_trained_where_it_is() {
    for prefix in ["", "./unsampled"] {
        let folder = with_tree("");
        folder.shell("patchelf --set-rpath $PWD/tree/lib tree/bin/app; cp -r tree original");
        let before = describe(&folder);
        // The second run fails, with the instrumented files in place.
        let failed = folder.try_shell(&format!(
            "{prefix} rbolt tree -o tree --train '{{}}/bin/app && mkdir once'"
        ));
        assert_eq!((failed.status.code(), describe(&folder)), (Some(1), before));
        folder.shell(&format!(
            "{prefix} rbolt tree -o tree --train '{{}}/bin/app' --check '{{}}/bin/app'
            rbolt verify {{original,tree}}/lib/libwork.so; rbolt info tree/lib/libwork.so | grep optimized"
        ));
        assert_eq!(folder.shell("ls -A | grep rbolt || true"), "");
    }
}

/// `$RBOLT_KILLS` sets how many runs are killed. In every other one the guardian goes first, as in a power cut.
#[test]
fn a_kill_at_any_moment_loses_nothing() {
    let kills = std::env::var("RBOLT_KILLS").map_or(24, |it| it.parse().unwrap());
    let folder = with_links();
    folder.shell("mkdir temporary");
    let (before, mut random) = (describe(&folder), Xoshiro256PlusPlus::seed_from_u64(1));
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    let backups =
        [folder.path("old"), elsewhere.path().join("old")].map(|it| it.display().to_string());
    let sources = [
        ["--shuffle", "1"],
        ["--train", "{}/bin/app"],
        ["--train", "tree/bin/app"],
    ];
    let start = |source: usize, backup: &str| {
        let mut command = folder.command(rbolt_path(), &["tree", "-o", "tree", "--backup", backup]);
        command
            .args(sources[source])
            .env("TMPDIR", folder.path("temporary"));
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let times = [0, 1, 2].map(|source| {
        let begun = Instant::now();
        assert!(start(source, &backups[0]).wait().unwrap().success());
        let time = begun.elapsed();
        folder.shell("rbolt restore old");
        time
    });
    let mut changed = 0;
    for kill in 0..kills {
        let (source, backup) = (
            random.random_range(0..3),
            &backups[random.random_range(0..2)],
        );
        folder.shell(&format!("mkdir -p {backup}"));
        let mut child = start(source, backup);
        std::thread::sleep(times[source].mul_f64(random.random_range(0.0..1.2)));
        let children =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
        if let Some(guardian) = children.split_whitespace().next().filter(|_| kill % 2 == 0) {
            unsafe { libc::kill(guardian.parse().unwrap(), libc::SIGKILL) };
        }
        child.kill().unwrap();
        child.wait().unwrap();
        changed += usize::from(
            folder
                .shell(&format!("rbolt restore {backup}"))
                .starts_with("put back"),
        );
        assert_eq!(describe(&folder), before, "kill {kill}");
    }
    println!("{changed} of {kills} kills left files to put back");
}
