//! `rbolt DIR -o OUTDIR`.

use crate::common::{Folder, stderr};
use crate::{DESCRIBE, WORK, as_other_user, file_in, with_tree};

fn assert_runs_the_same(folder: &Folder) {
    folder.shell(
        "tree/bin/app > expected; mv tree gone; fast/bin/app | cmp - expected; mv gone tree",
    );
}

#[test]
fn the_files_that_do_the_work_are_optimized_with_or_without_sampling() {
    for (prefix, basis) in [("", "time"), ("./unsampled", "branches")] {
        let folder = with_tree("-Wl,--disable-new-dtags");
        let summary = folder.shell(&format!(
            "{prefix} rbolt tree -o fast --train '{{}}/bin/app {WORK} > /dev/null' --report=r.json"
        ));
        assert!(
            summary.starts_with("optimized 1 of 4 files, 100.0%"),
            "{summary}"
        );
        assert!(summary.contains("lib/libwork.so  optimized"), "{summary}");
        folder.shell("rbolt verify tree/lib/libwork.so fast/lib/libwork.so; cmp tree/bin/unused fast/bin/unused");
        assert_runs_the_same(&folder);
        let report = folder.json("r.json");
        assert_eq!(report["basis"], basis);
        assert!(file_in(&report, "libwork.so")["share"].as_f64().unwrap() > 0.9);
        assert_eq!(file_in(&report, "bin/app")["action"], "cold");
        assert!(!report["files"].to_string().contains("unused"));
    }
}

#[test]
fn the_copy_keeps_links_owners_modes_and_times_and_nothing_of_the_workload() {
    let folder = with_tree("");
    let owners = if as_other_user().is_empty() {
        ""
    } else {
        "chown -h 12:34 share/data lib/libwork.so lib/link"
    };
    let described = folder.shell(&format!(
        "{DESCRIBE}; cd tree; ln -s libwork.so lib/link; ln -s /nowhere dangling; mkfifo pipe; mkdir -m 1777 empty
        ln lib/libwork.so lib/second; ln share/data 'share/a b'; echo x > $'share/\\xff'; {owners}
        chmod 2750 lib/libwork.so; chmod 440 share/data; setfattr -n user.mark -v 1 lib/libwork.so; chmod 555 share
        cd ..; describe tree > before
        rbolt -q tree -o fast --train '{{}}/bin/app; echo litter > {{}}/litter; rm -r {{}}/empty; echo more >> {{}}/bin/unused' > /dev/null
        describe tree | cmp - before
        diff -a before <(describe fast) | grep -av 'libwork.so f\\|second\\| ./lib/libwork.so$' | grep -a '^[<>]' || true
        stat -c '%a %u %g %h' {{tree,fast}}/lib/second | uniq | wc -l; getfattr --only-values -n user.mark fast/lib/second
        chmod 755 {{tree,fast}}/share"
    ));
    assert_eq!(described, "1\n1");
    assert_eq!(folder.shell("ls -A | grep rbolt || true"), "");
}

#[test]
fn links_that_name_the_folder_or_leave_it_still_lead_to_the_right_file() {
    let folder = with_tree("");
    let links = folder.shell(
        "mkdir outside deeper; mv tree/lib/libmiddle.so outside; ln -s ../../outside/libmiddle.so tree/lib
        ln -s $PWD/tree/bin/app tree/start
        rbolt -q tree -o deeper/fast --train '{}/start' > /dev/null; deeper/fast/start > /dev/null
        readlink deeper/fast/start; [ deeper/fast/lib/libmiddle.so -ef outside/libmiddle.so ]",
    );
    assert_eq!(links, "bin/app\n");
}

#[test]
fn a_file_that_cannot_be_taken_is_copied_with_the_reason() {
    let folder = with_tree("");
    let summary = folder.shell(&format!(
        "objcopy --add-section .note.bolt_info=tree/share/data tree/lib/libwork.so
        rbolt tree -o fast --train '{{}}/bin/app {WORK}' --report=r.json --report=r.html 2> /dev/null; cmp {{tree,fast}}/lib/libwork.so"
    ));
    assert!(
        summary.contains("kept as it is: llvm-bolt has already rewritten it"),
        "{summary}"
    );
    let report = folder.json("r.json");
    assert_eq!(file_in(&report, "libwork.so")["action"], "refused");
    assert!(report["covered"].as_f64().unwrap() < 0.1, "{report}");
    assert_runs_the_same(&folder);
}

#[test]
fn profiles_of_each_kind_find_their_files() {
    let folder = with_tree("");
    folder.shell(&format!(
        "cp -r tree counting; rbolt instrument tree/lib/libwork.so -o counting/lib/libwork.so --profile-dir counts
        counting/bin/app; rbolt profile convert counts --binary tree/lib/libwork.so -o libwork.so.fdata
        rbolt record -o sampled -- tree/bin/app {WORK}"
    ));
    for profile in ["counts", "libwork.so.fdata", "sampled"] {
        folder.shell(&format!(
            "rm -rf fast; rbolt tree -o fast --data {profile}; rbolt tree/lib/libwork.so -o alone --data {profile}
            cmp alone fast/lib/libwork.so"
        ));
    }
    folder.shell("mv libwork.so.fdata other.fdata");
    folder.assert_refuses("rbolt tree -o none --data other.fdata", "none of its files");
}

#[test]
fn scripts_that_name_the_folder_are_trained_in_the_copy() {
    let folder = with_tree("");
    let output = folder.try_shell(
        "echo \"#!$PWD/tree/bin/app 5000\" > tree/bin/tool; chmod +x tree/bin/tool
        rbolt tree -o fast --train '{}/bin/tool || true'; cmp {tree,fast}/bin/tool; rbolt info fast/lib/libwork.so",
    );
    assert!(
        output.status.success() && stderr(&output).contains("1 script, such as bin/tool"),
        "{}",
        stderr(&output)
    );
}

#[test]
fn an_image_is_trained_under_chroot() {
    let folder = Folder::new();
    let chroot = if as_other_user().is_empty() {
        "unshare -r chroot"
    } else {
        "chroot"
    };
    folder.compile(
        "gcc",
        "tests/programs/cases/switches.c",
        "-O2 -static",
        "app",
    );
    let listing = folder.shell(&format!(
        "mkdir -p image/bin; mv app image/bin; rbolt -q image -o fast --train '{chroot} {{}} /bin/app' > /dev/null
        rbolt verify {{image,fast}}/bin/app > /dev/null; ls fast"
    ));
    assert_eq!(listing, "bin\n");
}

#[test]
fn a_check_names_the_file_and_the_function_at_fault() {
    let folder = with_tree("");
    let command = "rbolt tree -o fast --shuffle 1 --check '{}/bin/app 9 strict'";
    let message = stderr(&folder.try_shell(command));
    assert!(
        message.contains("at fault: is_unmoved, in lib/libwork.so"),
        "{message}"
    );
    assert!(!folder.path("fast").exists());
    folder.assert_refuses(
        "rbolt tree -o fast --shuffle 1 --check true",
        "uses none of the optimized files",
    );
    folder.shell(&format!("{command} --skip-funcs is_unmoved"));
}

#[test]
fn the_page_links_to_each_file_and_shows_names_as_text() {
    let folder = with_tree("");
    let page = folder.shell(
        "mv tree/bin/unused 'tree/bin/<b>'; mkdir pages; rbolt -q tree -o fast --shuffle 1 '--report=pages/a #1.html'
        ls 'pages/a #1.files/4.html' > /dev/null; cat pages/*.html",
    );
    assert!(
        page.contains(r#"href="./a%20%231.files/4.html""#) && !page.contains("bin/<b>"),
        "{page}"
    );
}

#[test]
fn mistakes_are_refused_and_leave_nothing() {
    let folder = with_tree("");
    folder.shell("mkdir full; touch full/file");
    for (arguments, cause) in [
        ("tree -o full --shuffle 1", "no empty folder"),
        ("tree -o app.c --shuffle 1", "no empty folder"),
        ("tree -o tree/fast --shuffle 1", "inside the input"),
        ("tree -o no/fast --shuffle 1", "its folder does not exist"),
        ("full -o fast --shuffle 1", "holds no program"),
        ("tree -o fast --train true", "used no program"),
        ("tree -o fast --train false", "the workload failed"),
        (
            "tree -o fast --train 'tree/bin/app > /dev/null'",
            "and not its copy",
        ),
        (
            "tree -o fast --shuffle 1 --with-libraries",
            "is for one file",
        ),
        (
            "tree -o fast --shuffle 1 --report=tree/r.json",
            "inside the application",
        ),
        ("tree -o fast --shuffle 1 --backup old", "in place"),
        (
            "tree -o tree --shuffle 1 --backup tree/old",
            "inside the input",
        ),
        ("tree -o tree --shuffle 1 --backup full", "no empty folder"),
    ] {
        folder.assert_refuses(&format!("rbolt {arguments}"), cause);
    }
    assert_eq!(folder.shell("ls -A | grep rbolt || true"), "");
}

#[test]
fn no_link_leads_the_workload_into_the_input_or_dangles() {
    let folder = with_tree("");
    let data = folder.shell(
        "mkdir deeper; ln -s . alias; ln -s $PWD/tree/share outer; echo near > near
        ln -s $PWD/alias/tree/share/data tree/a; ln -s ../outer tree/b; ln -s ./../near tree/c; ln -s $PWD/tree/../near tree/d
        echo test > tree/share/twin; touch -r tree/share/{data,twin}
        rbolt -q tree -o deeper/fast --train '{}/bin/app > /dev/null; echo x >> {}/a; rm {}/b/data; cp -p {}/share/twin {}/share/data'
        cat tree/share/data deeper/fast/{a,b/data,c,d}",
    );
    assert_eq!(data, "data\ndata\ndata\nnear\nnear\n");
}

#[test]
fn a_warm_up_does_not_choose_the_files() {
    let folder = with_tree("");
    folder.shell(&format!(
        "gcc -O2 app.c middle.c work.c -o tree/bin/setup
        rbolt tree -o fast --train '{{}}/bin/setup {WORK}; rbolt profile reset; sleep 0.1; {{}}/bin/app 100000'
        rbolt info fast/lib/libwork.so; cmp {{tree,fast}}/bin/setup"
    ));
}

#[test]
fn a_launcher_gets_the_huge_heap_for_its_library() {
    let folder = with_tree("");
    folder.write(
        "allocate.c",
        "#include <stdlib.h>\nvoid churn(void) { void *volatile block = malloc(1); free(block); }",
    );
    let info = folder.shell(
        "gcc -O2 -Ltree/lib app.c allocate.c -lmiddle -Wl,-rpath,'$ORIGIN/../lib' -o tree/bin/app
         rbolt tree -o fast --train '{}/bin/app 1000000' --huge-heap >log; rbolt info fast/bin/app
         cmp tree/bin/unused fast/bin/unused",
    );
    assert!(info.contains("huge heap"), "{info}");
    assert_runs_the_same(&folder);
}
