//! One program's reports, from each kind of profile.

use std::sync::LazyLock;

use crate::common::{Folder, project_path, require};

/// Exact counts, llvm-bolt's counts, timer samples, and the exact counts of an earlier build.
pub const RUNS: [&str; 4] = ["exact", "bolt", "samples", "stale"];

/// A folder with `app`, and for each run `RUN.data`, `RUN.html` and `RUN.json`.
pub fn reports() -> Folder {
    static ARCHIVE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        require(&["g++", "llvm-bolt"]);
        let folder = Folder::new();
        folder.shell(&format!(
            "g++ -O2 -g -fno-pie -c '{sources}/app.cpp'
             link() {{ g++ -O2 -g -fno-pie -no-pie -Wl,--emit-relocs app.o '{sources}/machine.cpp' \"$@\"; }}
             count() {{
                 rbolt instrument app -o counting --profile-dir $1; ./counting
                 rbolt profile convert $1 --binary app -o $1.data
             }}
             link -o app; count stale
             link -o app -DEDITED; count exact
             llvm-bolt app -instrument -instrumentation-file=bolt.data -o counting; ./counting
             LONG=1 rbolt record -o samples.data -- ./app
             for run in {runs}; do
                 rbolt app -o out --data $run.data --skip-funcs untouched --no-debug-update --report=$run.html --report=$run.json
             done
             tar -cf archive app *.data *.html *.json",
            sources = project_path("tests/report").display(),
            runs = RUNS.join(" "),
        ));
        folder.read("archive")
    });
    let folder = Folder::new();
    folder.write("archive", &*ARCHIVE);
    folder.shell("tar -xmf archive");
    folder
}
