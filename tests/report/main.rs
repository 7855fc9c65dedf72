//! The split report: its figures, its advice, its page in a browser, and its text and graphs.

mod advice;
mod browser;
#[path = "../common/mod.rs"]
mod common;
mod figures;
#[cfg(feature = "gpu")]
mod gpu_page;
mod page;
mod provenance;
mod runs;
mod terminal;
mod tour;

use std::sync::LazyLock;

use browser::Browser;
use common::Folder;
use serde_json::Value;

/// A symbol that would do harm if any view took it for more than text.
const HOSTILE: &str =
    "</script><!--<script><img src=x onerror=alert(1)>\x1b[2J\u{202e}\"];x->y;\\N&lt;";
/// As every view must show it.
const HOSTILE_SHOWN: &str =
    r#"</script><!--<script><img src=x onerror=alert(1)>\u{1b}[2J\u{202e}"];x->y;\N&lt;"#;

/// A browser takes seconds to start, so one serves for all the pages.
fn check_pages(mut browser: Browser) {
    page::search_sort_and_open_by_keyboard(&mut browser);
    page::hostile_names_and_unusual_runs(&mut browser);
    tour::every_kind_of_profile(&mut browser);
    #[cfg(feature = "gpu")]
    gpu_page::names_warnings_and_figures(&mut browser);
    browser.assert_quiet();
}

#[test]
fn pages_in_chromium() {
    check_pages(Browser::chromium());
}

#[test]
fn pages_in_firefox() {
    check_pages(Browser::firefox());
}

/// Compiles `app` and counts a run of it into `data`.
fn build(folder: &Folder, compiler: &str, flags: &str) {
    folder.compile(
        compiler,
        "tests/report/app.cpp",
        &format!("-O2 {flags}"),
        "app",
    );
    folder.shell("rbolt instrument app -o counting --profile-dir data; ./counting");
}

/// A folder with `app`, which has debug information, and its profile `data`.
fn profiled() -> Folder {
    static FILES: LazyLock<[(&str, Vec<u8>); 2]> = LazyLock::new(|| {
        let folder = Folder::new();
        build(&folder, "g++", "-g");
        folder.shell("rbolt profile convert data --binary app -o counts");
        [("app", folder.read("app")), ("data", folder.read("counts"))]
    });
    let folder = Folder::new();
    FILES
        .iter()
        .for_each(|(name, content)| folder.write(name, content));
    folder.shell("chmod +x app");
    folder
}

/// Like [`profiled`], with hostile names for `leaf`, `skipped` and the source file.
fn with_hostile_names() -> Folder {
    let folder = Folder::new();
    let source = std::fs::read_to_string(common::project_path("tests/report/app.cpp")).unwrap();
    let source = source.replace(
        "  switch (x % 7) {",
        "  switch (x % 7) { // </script><img src=x>\x1b[2J",
    );
    folder.write("<img src=x>\x1b.cpp", source);
    folder.write("name", HOSTILE);
    folder.shell(
        r#"g++ -O2 -g ./*.cpp -o app
           objcopy --redefine-sym "leaf=$(<name)" --redefine-sym "skipped=left$(<name)" app
           rbolt instrument app -o counting --profile-dir data; ./counting"#,
    );
    folder
}

/// The JSON of a run on `app`.
fn report(folder: &Folder, arguments: &str) -> Value {
    folder.shell(&format!("rbolt app {arguments} --report=report.json"));
    folder.json("report.json")
}

#[track_caller]
fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
fn function<'r>(report: &'r Value, symbol: &str) -> &'r Value {
    let mut functions = list(&report["functions"]).iter();
    functions
        .find(|function| function["name"] == symbol)
        .unwrap()
}
