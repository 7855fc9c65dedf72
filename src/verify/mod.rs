//! Checks that an output does what its input does. `docs/verification.md` says what that proves.
//!
//! It reads both files afresh, with goblin and gimli, and uses nothing of the lifter or the emitter. The address map
//! only suggests which code to compare. All that it knows of an instruction set lies behind [`isa::Isa`].

mod census;
mod counterparts;
mod exceptions;
mod far_patches;
mod form;
mod frames;
mod hashes;
mod huge_heap;
mod image;
mod inspected;
mod isa;
mod joined;
mod loaded;
mod old_bytes;
mod overwrites;
mod packing;
mod pointers;
mod relocations;
mod routines;
mod rows;
mod search_path;
mod unwinder;
mod values;
mod walk;

use std::fmt;
use std::path::Path;

use rbolt_common::page::number::count;
use rbolt_common::text::printable;

use self::census::Census;
use self::counterparts::Counterparts;
use self::frames::FrameIndex;
use self::image::Image;
use crate::base::error::{Error, ErrorKind, Result};
use crate::elf::{MappedFile, RBOLT_NOTE, RUNTIME_SECTION};
use crate::ir::address_map::AddressMap;

/// A difference between the files, in words.
type Checked<T = ()> = std::result::Result<T, String>;

/// How much [`verify`] compared. It displays as one line.
#[derive(Debug)]
pub struct Verified {
    functions: usize,
    instructions: u64,
    patches: u64,
    search_path: Option<String>,
}

impl fmt::Display for Verified {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "verified {} functions, {} instructions and {} patches",
            count(self.functions as u64),
            count(self.instructions),
            count(self.patches)
        )?;
        match &self.search_path {
            Some(path) => write!(
                out,
                "; the output looks for libraries in {}",
                printable(path)
            ),
            None => Ok(()),
        }
    }
}

/// Checks that `output`, which rbolt optimized or instrumented from `input`, does what `input` does.
///
/// # Errors
///
/// With [`ErrorKind::Verification`], naming the first difference found; or if a file can't be read.
pub fn verify(input: &Path, output: &Path) -> Result<Verified> {
    verify_as(input, output, output)
}

/// Errors call the output `name`.
pub(crate) fn verify_as(input: &Path, output: &Path, name: &Path) -> Result<Verified> {
    let (old_file, new_file) = (MappedFile::open(input)?, MappedFile::open(output)?);
    let old =
        Image::parse(&old_file.bytes).map_err(|cause| Error::malformed(cause).in_file(input))?;
    let failed = |cause: String| {
        Error::new(
            ErrorKind::Verification,
            format_args!("verification failed: {cause}"),
        )
        .in_file(name)
    };
    let new = Image::parse(&new_file.bytes).map_err(failed)?;
    let note = new.section_bytes(RBOLT_NOTE).ok_or_else(|| {
        failed(match old.section_bytes(RBOLT_NOTE) {
            Some(_) => "the other file is rbolt's output; give the input first".to_owned(),
            None => {
                "it has no address map, so rbolt did not make this file or .note.rbolt was removed"
                    .to_owned()
            }
        })
    })?;
    let map = AddressMap::from_note(note).map_err(|error| error.in_file(name))?;
    if old.build_id().is_some_and(|id| id != map.input_identity) {
        return Err(failed(format!(
            "it was not made from {}, as the build ids differ",
            input.display()
        )));
    }
    let release_pages = || {
        [&old_file, &new_file]
            .into_iter()
            .for_each(MappedFile::release_pages)
    };
    compare(&old, &new, &map, &release_pages).map_err(failed)
}

fn compare(
    old: &Image,
    new: &Image,
    map: &AddressMap,
    release_pages: &(dyn Fn() + Sync),
) -> Checked<Verified> {
    let mut loaded = form::check(old, new)?;
    huge_heap::check_hooks(old, new, &mut loaded.kept)?;
    let mut counterparts = Counterparts::new(old, new, map)?;
    // Each of these has stretches that only one thread can work on.
    let (of_input, (new_frames, patched)) = rayon::join(
        || -> Checked<_> {
            let frames = FrameIndex::from_section(old)?;
            let has_probes = new.section(RUNTIME_SECTION).is_some();
            Ok((
                Census::take(old, frames.extents()?, has_probes, release_pages),
                frames,
            ))
        },
        || {
            rayon::join(
                || FrameIndex::from_header(new),
                || old_bytes::check(old, new, &loaded.kept, &counterparts, release_pages),
            )
        },
    );
    let ((census, old_frames), new_frames) = (of_input?, new_frames?);
    let (replaced, mut findings) = (
        old_frames.check_kept_in(&new_frames, &census, &loaded.holes)?,
        patched?,
    );
    routines::check_entry(old, new)?;
    let runtime = routines::check_runtime(old, new, &new_frames)?;
    routines::check_initializer(old, new, runtime.as_ref())?;
    if let Some(runtime) = &runtime {
        counterparts.add_ways_past_checks(new, runtime);
    }
    inspected::check_holes(old, &census, &loaded.holes)?;
    inspected::check_code(old, new, &census, &counterparts)?;
    findings.absorb(old.isa.check_copies(&walk::Files {
        old,
        new,
        old_frames: &old_frames,
        new_frames: &new_frames,
        functions: &map.functions,
        counterparts: &counterparts,
        runtime: runtime.as_ref(),
        constant_slots: &old.constant_slots(),
        census: &census,
        release_pages,
    })?);
    findings.sort();
    pointers::check(
        [&old_frames, &new_frames],
        &census,
        &counterparts,
        &findings,
    )?;
    overwrites::check(old, &old_frames, &census, &findings)?;
    far_patches::check(
        [&old_frames, &new_frames],
        &replaced,
        &loaded.holes,
        &findings,
    )?;
    Ok(Verified {
        functions: map.functions.len(),
        instructions: findings.instructions,
        patches: findings.patches,
        search_path: search_path::added(old, new)
            .map(|it| String::from_utf8_lossy(it).into_owned()),
    })
}
