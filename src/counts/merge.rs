//! Merges profiles into BOLT's fdata without the program, as merge-fdata does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rbolt_profile::cpu::fdata::{Fdata, Location};

use super::counters;
use super::plan::Header;
use super::sources::{ProfileFile, read_all};
use super::standalone::Tail;
use crate::base::error::{Error, Result};
use crate::elf::MappedFile;

#[derive(Default)]
struct Sum {
    data: Fdata,
    /// How many records there were when they were last added up.
    settled: usize,
}

/// Takes fdata, YAML and standalone counter files. An empty file adds nothing.
pub fn merge(paths: &[PathBuf], warnings: &mut Vec<String>) -> Result<Fdata> {
    let mut sum = Sum::default();
    let mut plans: BTreeMap<u64, Vec<PathBuf>> = BTreeMap::new();
    for path in paths {
        if let Some(id) = standalone_plan(path) {
            plans.entry(id).or_default().push(path.clone());
        } else if !is_blank(path) {
            read_all(path, None, warnings, |source, _| match source {
                ProfileFile::Fdata(data, _) => sum.add(data),
                _ => Err(Error::profile(
                    "it has addresses, which only its program can turn into names; use perf2bolt or `rbolt profile convert`",
                )),
            })?;
        }
    }
    for (id, files) in plans {
        let native = counters::read(id, &files, warnings)?;
        let file = MappedFile::open(&files[0])?;
        Tail::of(&file.bytes)
            .and_then(|tail| tail.names())
            .ok_or_else(|| Error::profile("the counter file is damaged"))
            .and_then(|names| sum.add(names.export(&native.profile)))
            .map_err(|error| error.in_file(&files[0]))?;
    }
    sum.data.normalize();
    Ok(sum.data)
}

fn standalone_plan(path: &Path) -> Option<u64> {
    let file = MappedFile::open(path).ok()?;
    Tail::of(&file.bytes)?;
    let header = Header::read(&file.bytes)?;
    header.is_known().then_some(header.plan_id)
}

/// A process that was killed while it made its file leaves zeros in place of the header, and no counts.
fn is_blank(path: &Path) -> bool {
    MappedFile::open(path).is_ok_and(|file| {
        file.bytes.starts_with(&[0; 64])
            || (file.bytes.trim_ascii().split(|&byte| byte == b'\n')).all(|line| {
                let word = line.split(u8::is_ascii_whitespace).next();
                matches!(word, Some(b"" | b"no_lbr" | b"boltedcollection"))
            })
    })
}

impl Sum {
    fn add(&mut self, mut part: Fdata) -> Result<()> {
        let data = &mut self.data;
        // The false edges that translation leaves can be told only before the merge.
        if part.from_optimized {
            part.branches.retain(|branch| branch.from != branch.to);
        }
        let first_name = data.names.len() as u32;
        let renumber = |location: &mut Location| {
            location.name = location.name.map(|name| first_name + name);
        };
        for branch in &mut part.branches {
            renumber(&mut branch.from);
            renumber(&mut branch.to);
        }
        (part.samples.iter_mut()).for_each(|sample| renumber(&mut sample.at));
        data.from_optimized = part.from_optimized && (data.from_optimized || first_name == 0);
        data.names.append(&mut part.names);
        data.branches.append(&mut part.branches);
        data.samples.append(&mut part.samples);
        if !data.branches.is_empty() && !data.samples.is_empty() {
            return Err(Error::profile(
                "one fdata file can't hold timer samples beside branch counts; merge each kind apart, and give -data twice",
            ));
        }
        // Thousands of runs repeat the same records.
        if data.branches.len() + data.samples.len() > 2 * self.settled {
            data.normalize();
            self.settled = data.branches.len() + data.samples.len();
        }
        Ok(())
    }
}
