//! The manual is true: its commands run, and its links lead somewhere.

use std::fs;

use crate::common::{Folder, project_path};

crate::tests![the_readme_s_commands_run, every_link_has_its_file];

fn the_readme_s_commands_run() {
    let folder = Folder::new();
    folder.write("app.c", "#include <stdio.h>\nint main(int c, char **v) { for (char *p = v[c - 1]; *p; p++) if (*p != '-') putchar(*p); }");
    folder.shell("gcc -O2 app.c -o app; mkdir -p myapp/bin; cp app myapp/bin");
    let readme = fs::read_to_string(project_path("README.md")).unwrap();
    let commands: Vec<_> = readme
        .lines()
        .filter_map(|line| line.strip_prefix("$ "))
        .collect();
    assert!(commands.len() >= 5);
    for command in commands {
        folder.shell(command);
    }
    assert_eq!(folder.shell("./app.bolt a-b"), "ab");
    assert!(
        folder
            .read("report.html")
            .to_ascii_lowercase()
            .starts_with(b"<!doctype html>")
    );
}

fn every_link_has_its_file() {
    let docs = fs::read_dir(project_path("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let link = regex::Regex::new(r"\]\(([\w./-]+)[#)]").unwrap();
    let mut checked = 0;
    for page in docs
        .chain([project_path("README.md")])
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
    {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            assert!(
                page.with_file_name(&found[1]).exists(),
                "{} links to {}",
                page.display(),
                &found[1]
            );
            checked += 1;
        }
    }
    assert!(checked > 20);
}
