//! Runs a command with the tracer loaded, and turns what it recorded into a rocpd database.

mod journals;

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result, anyhow, bail};
use rbolt_profile::rocm::Profile;
use tempfile::TempDir;

use super::convert::write_database;
use rbolt_common::cleanup::Watch;
use rbolt_common::files::Files;
use rbolt_common::output_file::OutputFile;
use rbolt_tracer::{LIBRARY, journal};

const NO_RUNTIME: &str = "the command never started the HSA runtime with the \
    tracer in it; check that ROCm (libhsa-runtime64.so.1) and its driver (/dev/kfd) are installed, \
    and that the command uses the GPU and keeps HSA_TOOLS_LIB in its environment";

const NO_DISPATCH: &str = "the command started the HSA runtime, but no kernel finished on a queue \
    that the tracer saw; if it did run kernels, it makes its queues in a way that rbolt doesn't \
    know, and rocprofv3 --kernel-trace may see them";

pub struct Traced {
    pub status: ExitStatus,
    pub warnings: Vec<String>,
    /// What was written, in words, or why nothing was.
    pub outcome: Result<String>,
}

/// Fails only if the command could not be started.
pub fn trace(command: &[OsString], output: &Path, device_signals: bool) -> Result<Traced> {
    (Files::default().runs(command, b"SQLite format 3"))
        .writes(output, "the trace")
        .check()?;
    // Before the run, so that a long one is not wasted on an output that can't be written.
    let file =
        OutputFile::create(output).with_context(|| format!("can't write {}", output.display()))?;
    let folder = working_folder(output)?;
    let _watch = Watch::path(folder.path());
    let library = folder.path().join("librbolt_tracer.so");
    std::fs::write(&library, LIBRARY)
        .with_context(|| format!("can't write {}", library.display()))?;

    let (program, arguments) = command.split_first().context("no command to trace")?;
    let mut child = Command::new(program);
    child
        .args(arguments)
        .env("HSA_TOOLS_LIB", tool_list(&library))
        // AMD's builds of the runtime otherwise skip HSA_TOOLS_LIB.
        .env("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "1")
        .env(journal::FOLDER_VARIABLE, folder.path())
        .env_remove(journal::DEVICE_SIGNALS_VARIABLE);
    if device_signals {
        child.env(journal::DEVICE_SIGNALS_VARIABLE, "1");
    }
    let status = run(child).with_context(|| format!("can't run {}", program.display()))?;

    let mut warnings = Vec::new();
    let outcome = journals::read(folder.path(), &mut warnings).and_then(|mut found| {
        if found.profile.dispatches.is_empty() {
            let reason = match found.profile.processes.is_empty() {
                true => NO_RUNTIME,
                false => NO_DISPATCH,
            };
            bail!(
                "nothing was traced: {}",
                found.refusal.as_deref().unwrap_or(reason)
            );
        }
        warnings.extend(
            found
                .refusal
                .take()
                .map(|reason| format!("a process was not traced: {reason}")),
        );
        if let Err(error) = keep_code_objects(&mut found.profile, output) {
            warnings.push(format!("{error:#}"));
        }
        write_database(&found.profile, file, output)?;
        Ok(format!("wrote {}: {}", output.display(), found.summary()))
    });
    Ok(Traced {
        status,
        warnings,
        outcome,
    })
}

/// A library can't be loaded from a file system that is mounted `noexec`, as /tmp often is.
fn working_folder(output: &Path) -> Result<TempDir> {
    let beside_output = std::path::absolute(output)?.with_file_name("");
    let places = [std::path::absolute(std::env::temp_dir())?, beside_output];
    let create = |place| {
        tempfile::Builder::new()
            .prefix(".rbolt-trace-")
            .tempdir_in(place)
            .ok()
    };
    (places
        .iter()
        .filter(|place| allows_execution(place))
        .find_map(create))
    .ok_or_else(|| {
        anyhow!(
            "no place for the tracer; set TMPDIR to a writable folder that is not mounted noexec"
        )
    })
}

fn allows_execution(folder: &Path) -> bool {
    let Ok(folder) = CString::new(folder.as_os_str().as_bytes()) else {
        return false;
    };
    // SAFETY: the structure is plain data, and the path ends in a zero byte.
    unsafe {
        let mut facts: libc::statvfs = std::mem::zeroed();
        libc::statvfs(folder.as_ptr(), &mut facts) == 0 && facts.f_flag & libc::ST_NOEXEC == 0
    }
}

/// The user's own tools, then the tracer. The runtime splits the list at unquoted spaces.
fn tool_list(library: &Path) -> OsString {
    let mut list = std::env::var_os("HSA_TOOLS_LIB").unwrap_or_default();
    list.push(if list.is_empty() { "\"" } else { " \"" });
    list.push(library);
    list.push("\"");
    list
}

/// Waits for the command, and outlives the signals that end it, so that the trace is still written.
fn run(mut command: Command) -> std::io::Result<ExitStatus> {
    static CHILD: AtomicI32 = AtomicI32::new(0);
    extern "C" fn pass_on(
        signal: libc::c_int,
        details: *mut libc::siginfo_t,
        _: *mut libc::c_void,
    ) {
        // SAFETY: the kernel passes valid details, and `kill` may be called in a handler.
        unsafe {
            // The terminal's signals come from the kernel, and reach the command by themselves.
            if let child @ 1.. = CHILD.load(Ordering::Relaxed)
                && (*details).si_code != libc::SI_KERNEL
            {
                libc::kill(child, signal);
            }
        }
    }
    let mut child = command.spawn()?;
    let _watch = Watch::workload(child.id());
    CHILD.store(child.id() as i32, Ordering::Relaxed);
    let signals = [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP];
    // SAFETY: the structures are plain data, and the handler has the type that SA_SIGINFO needs.
    let before = signals.map(|signal| unsafe {
        let (mut action, mut before): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = pass_on as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, &mut before);
        before
    });
    let status = child.wait();
    for (signal, action) in signals.into_iter().zip(before) {
        // SAFETY: this puts back what was there.
        unsafe { libc::sigaction(signal, &action, std::ptr::null_mut()) };
    }
    status
}

/// Copies the code objects that existed only in memory to `OUTPUT.code/`.
fn keep_code_objects(profile: &mut Profile, output: &Path) -> Result<()> {
    let folder: PathBuf = output.with_added_extension("code");
    let mut result = Ok(());
    for object in &mut profile.code_objects {
        let Some(source) = object.snapshot.take() else {
            continue;
        };
        let kept = folder.join(source.file_name().unwrap_or_default());
        match std::fs::create_dir_all(&folder).and_then(|()| std::fs::copy(&source, &kept)) {
            Ok(_) => object.snapshot = Some(kept),
            Err(error) => result = Err(error),
        }
    }
    result.with_context(|| format!("can't keep code objects in {}", folder.display()))
}
