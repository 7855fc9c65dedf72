//! What the end-to-end tests share: a folder to work in, rbolt and other tools to run there, and the rule that
//! a missing tool fails a test.

// Each test binary uses a part of this.
#![allow(dead_code)]

pub mod address_map;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

/// Debian keeps LLVM's tools here under their plain names.
const LLVM_TOOLS: &str = "/usr/lib/llvm-22/bin";

/// Where `tests/install-gpu-tools` puts glslang and the SPIR-V tools.
const SPIRV_TOOLS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/glslang/bin");

/// The rbolt that was just built, or the one that `$RBOLT_UNDER_TEST` names.
pub fn rbolt_path() -> PathBuf {
    env::var_os("RBOLT_UNDER_TEST").map_or(env!("CARGO_BIN_EXE_rbolt").into(), PathBuf::from)
}

/// A file of the project, from its root.
pub fn project_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// `$PATH`, after the folders of rbolt, of LLVM's tools and of the SPIR-V tools.
fn search_path() -> OsString {
    let ours = [
        rbolt_path().parent().unwrap().into(),
        LLVM_TOOLS.into(),
        SPIRV_TOOLS.into(),
    ];
    let inherited = env::var_os("PATH").unwrap_or_default();
    env::join_paths(ours.into_iter().chain(env::split_paths(&inherited))).unwrap()
}

/// Fails unless all these programs are installed. A test that returned early would look like a pass.
#[track_caller]
pub fn require(tools: &[&str]) {
    let path = search_path();
    for tool in tools {
        let is_installed = env::split_paths(&path).any(|folder| folder.join(tool).is_file());
        assert!(is_installed, "{tool} is missing; ./tests/run installs it");
    }
}

/// The folder of a newer `as`, `ld`, `readelf` and `strip` than Debian's.
#[track_caller]
pub fn new_binutils() -> String {
    let folder = concat!(
        env!("CARGO_TARGET_TMPDIR"),
        "/binutils/x86_64-conda-linux-gnu/bin"
    );
    assert!(
        Path::new(folder).is_dir(),
        "conda-forge's binutils are missing; ./tests/run installs them with micromamba"
    );
    folder.to_owned()
}

/// Other people's files, in `$RBOLT_SHARED/data` or else `../shared/data`. A test that reads them is marked `#[ignore]`,
/// and `./tests/run` includes it if they are there.
pub fn shared_data(name: &str) -> PathBuf {
    let shared = env::var_os("RBOLT_SHARED").map_or(project_path("../shared"), Into::into);
    let path = shared.join("data").join(name);
    path.canonicalize()
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// A temporary folder in which commands run. With `$RBOLT_KEEP` set, a failing test's folder stays.
pub struct Folder {
    temporary: TempDir,
    root: PathBuf,
}

impl Folder {
    pub fn new() -> Self {
        let temporary = TempDir::with_prefix("rbolt-test-").unwrap();
        let root = temporary.path().canonicalize().unwrap();
        Self { temporary, root }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// A command that runs here, with `rbolt` and LLVM's tools on its path.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&self.root)
            .env("PATH", search_path())
            .env("LC_ALL", "C")
            .env_remove("DEBUGINFOD_URLS")
            .stdin(Stdio::null());
        command
    }

    pub fn rbolt(&self, arguments: &[&str]) -> Output {
        self.command(rbolt_path(), arguments).output().unwrap()
    }

    pub fn try_shell(&self, script: &str) -> Output {
        self.command("bash", &["-eo", "pipefail", "-c", script])
            .output()
            .unwrap()
    }

    /// The standard output of a shell script, which must succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = self.try_shell(script);
        assert!(
            output.status.success(),
            "`{script}` ended with {}\n{}{}",
            output.status,
            stdout(&output),
            stderr(&output)
        );
        stdout(&output)
    }

    /// Runs `compiler SOURCE flags -o name`, where `source` is a file of the project.
    #[track_caller]
    pub fn compile(&self, compiler: &str, source: &str, flags: &str, name: &str) {
        let file_name = source.rsplit('/').next().unwrap();
        fs::copy(project_path(source), self.path(file_name)).unwrap();
        self.shell(&format!("{compiler} {file_name} {flags} -o {name}"));
    }

    /// Checks that a script's last command fails as rbolt must on bad input: with status 1 and one line that holds
    /// `cause`, leaving no file behind.
    #[track_caller]
    pub fn assert_refuses(&self, script: &str, cause: &str) {
        let listing = || self.shell("find . -type f -exec cksum {} + | sort");
        let before = listing();
        let output = self.try_shell(script);
        let message = stderr(&output);
        assert_eq!(output.status.code(), Some(1), "`{script}`: {message}");
        assert_eq!(message.lines().count(), 1, "`{script}`: {message}");
        assert!(message.contains(cause), "`{script}`: {message}");
        assert_eq!(listing(), before, "`{script}` changed the folder");
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if std::thread::panicking() && env::var_os("RBOLT_KEEP").is_some() {
            self.temporary.disable_cleanup(true);
            eprintln!("kept {}", self.root.display());
        }
    }
}
