//! Builds the GPU tracer, a shared library that `rbolt` carries inside itself, since `cargo install`
//! installs only executables.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(tracer_library)");
    let variable = |name: &str| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .arg("src/lib.rs")
        .args([
            "--crate-name=rbolt_tracer",
            "--crate-type=cdylib",
            "--edition=2024",
        ])
        .args(["--cfg=tracer_library", "--cap-lints=allow"])
        .args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"])
        // A musl target is static by default, which rules out a shared library.
        .arg("-Ctarget-feature=-crt-static")
        // The runtime closes its tools at shutdown, but the tracer's exit handler runs later.
        .arg("-Clink-arg=-Wl,-z,nodelete")
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join("librbolt_tracer.so"));
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        let mut option = OsString::from("-Clinker=");
        option.push(linker);
        rustc.arg(option);
    }
    let status = rustc.status().expect("rustc can be run");
    assert!(status.success(), "the GPU tracer failed to build");
}
