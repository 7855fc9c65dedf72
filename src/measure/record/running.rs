//! What is known of processes that started before the recording did.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rbolt_common::cleanup::processes::{children, is_running};
use rbolt_profile::cpu::perf::Mapping;

/// These processes and their descendants, each once. rbolt's own are left out.
pub fn with_descendants(processes: &[i32]) -> Result<Vec<i32>> {
    for &process in processes {
        ensure!(
            is_running(process),
            "--pid {process}: no such process is running"
        );
    }
    let (mut open, mut found) = (processes.to_vec(), Vec::new());
    while let Some(process) = open.pop() {
        if process != std::process::id() as i32 && !found.contains(&process) {
            found.push(process);
            open.extend(children(process));
        }
    }
    Ok(found)
}

/// The files that it has mapped as code. The kernel reports only those that it maps from now on.
pub fn mappings(process: i32) -> Result<Vec<Mapping>> {
    let text = match fs::read(format!("/proc/{process}/maps")) {
        Err(_) if !is_running(process) => Vec::new(),
        text => text.with_context(|| {
            format!(
                "can't read the mappings of process {process}; run rbolt as its user, or as root"
            )
        })?,
    };
    let mapping = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (range, access, offset) = (text()?, text()?, text()?);
        let path = PathBuf::from(OsStr::from_bytes(fields.nth(2)?.trim_ascii_start()));
        let number = |text: &str| u64::from_str_radix(text, 16).ok();
        let (start, end) = range.split_once('-')?;
        // The process may be in a container, or its file may have been replaced since.
        let mapped = Path::new("/proc").join(process.to_string());
        let places = [
            mapped.join(format!("map_files/{:x}-{:x}", number(start)?, number(end)?)),
            mapped
                .join("root")
                .join(path.strip_prefix("/").unwrap_or(&path)),
        ];
        (access.contains('x') && !path.as_os_str().is_empty()).then(|| {
            Some(Mapping {
                process: process as u32,
                addresses: number(start)?..number(end)?,
                offset: number(offset)?,
                build_id: places.iter().find_map(|it| super::build_id(it)),
                path,
            })
        })?
    };
    Ok(text
        .split(|&byte| byte == b'\n')
        .filter_map(mapping)
        .collect())
}
