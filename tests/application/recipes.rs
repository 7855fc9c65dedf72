//! The commands of the manual's Dockerfile and CI job, as they stand there.

use std::fs;

use crate::common::{Folder, project_path};
use crate::{WORK, with_tree};

/// The manual's only block in this language.
fn block(language: &str) -> String {
    let text = fs::read_to_string(project_path("docs/deploying.md")).unwrap();
    let (_, rest) = text.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

/// With the project that the recipes assume: `make install` and two scripts.
fn with_project() -> Folder {
    let folder = with_tree("");
    folder.write(
        "Makefile",
        "install:\n\tmkdir -p $(PREFIX) && cp -a tree/. $(PREFIX)\n",
    );
    folder.write("workload", format!("#!/bin/sh\n\"$1\"/bin/app {WORK}\n"));
    folder.write("run-tests", "#!/bin/sh\n\"$1\"/bin/app\n");
    // A figure that is better for the optimized tree stands in for a timing.
    folder.write(
        "benchmark",
        "#!/bin/sh\necho requests/s: $(rbolt info \"$1\" 2> /dev/null | wc -c)1\n",
    );
    folder.shell("chmod +x workload run-tests benchmark");
    folder
}

#[test]
fn the_dockerfiles_commands_optimize_where_sampling_is_forbidden() {
    let folder = with_project();
    let text = block("dockerfile")
        .replace("\\\n", "")
        .replace("/opt/", "$PWD/opt/");
    let steps = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("RUN ")));
    assert!(steps[0].starts_with("cargo install") && steps.len() == 3);
    folder.write("steps", steps[1..].join("\n"));
    folder.shell("./unsampled sh -e steps; rbolt verify {tree,opt/app}/lib/libwork.so");
}

#[test]
fn the_ci_jobs_commands_pass() {
    let (folder, text) = (with_project(), block("yaml"));
    let steps = Vec::from_iter(
        text.lines()
            .filter_map(|line| line.trim().strip_prefix("- run: ")),
    );
    assert!(steps[0].starts_with("cargo install") && steps.len() == 5);
    folder.shell(&steps[1..].join("\n"));
    assert_eq!(folder.json("speed.json")["verdict"], "faster");
}
