//! Split DWARF. The input's files are left alone: a unit that changes gets a new `.dwo` file in the folder `OUT.dwo`,
//! which its skeleton then names, and a package `APP.dwp` becomes `OUT.dwp`.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufWriter};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::constants::*;
use rayon::prelude::*;

use super::context::{Context, Lists};
use super::edits::{Base, ByKind, Edits, Kind, Outcome, Problem};
use super::entries::{self, RootOffset};
use super::moves::Moves;
use super::sections::DebugSection;
use super::split_file::{DAMAGED, INFO, SplitFile, section_of};
use super::unit::{Attribute, Field, Root, Unit, cursor_at, take_number};
use super::update::Paths;
use super::with_suffix;
use crate::base::bytes::number;
use crate::base::error::{Error, Result};
use crate::base::output::{create_output, finish_output};
use crate::elf::{Binary, MappedFile};

const NAME: [DwAt; 2] = [DW_AT_dwo_name, DW_AT_GNU_dwo_name];
const SHARES: [Kind; 4] = [
    Kind::SplitAbbreviations,
    Kind::SplitStringOffsets,
    Kind::SplitRanges,
    Kind::SplitLocations,
];
/// The size of a table of lists' header, which ends with its number of slots.
const LISTS_HEADER_SIZE: usize = 12;
const EMPTY_LISTS: [u8; LISTS_HEADER_SIZE] = [8, 0, 0, 0, 5, 0, 8, 0, 0, 0, 0, 0];

pub fn is_skeleton(root: &Root) -> bool {
    root.get(&NAME).is_some()
}

pub fn indexed_list_count(context: &Context) -> u64 {
    slot_count(context.sections[Kind::SplitRanges]) as u64
}

/// How many strings a split unit names by index. `None` if it has no table of them.
pub fn string_count(context: &Context) -> Option<u64> {
    let table = context.sections[Kind::SplitStringOffsets];
    let header_size = if context.unit.version >= 5 { 8 } else { 0 };
    let size = table.len().checked_sub(header_size)? as u64;
    (size != 0 && size.is_multiple_of(4)).then_some(size / 4)
}

fn slot_count(lists: &[u8]) -> usize {
    lists.get(8..LISTS_HEADER_SIZE).map_or(0, number) as usize
}

/// An updated unit, apart from its edits.
pub struct SplitUnit {
    id: u64,
    version: u16,
    /// Which of its file's sections holds it.
    section: usize,
    /// Range lists that have no slot yet.
    new_lists: Vec<u64>,
    /// Its old file and its new one, unless it is in a package.
    paths: Option<[PathBuf; 2]>,
}

pub struct Splitter<'a> {
    paths: &'a Paths<'a>,
    line_strings: Option<DebugSection<'a>>,
    package: Option<SplitFile<'a>>,
}

impl<'a> Splitter<'a> {
    pub fn new(
        binary: &Binary<'a>,
        paths: &'a Paths,
        package: Option<&'a MappedFile>,
    ) -> Outcome<Self> {
        Ok(Self {
            paths,
            line_strings: DebugSection::read(binary, ".debug_line_str")?,
            package: package
                .map(|file| SplitFile::parse(&file.bytes))
                .transpose()?,
        })
    }

    /// Gives the skeleton's edits so far too, and any change to the name in it.
    pub fn update(
        &self,
        skeleton: &Context,
        root: &Root,
        moves: &Moves,
    ) -> Outcome<(SplitUnit, Edits, Option<RootOffset>)> {
        let id = skeleton.unit.split_id.or(root.value(&[DW_AT_GNU_dwo_id]));
        let id = id.ok_or(Problem::new("a skeleton unit with no id"))?;
        let in_package = self
            .package
            .as_ref()
            .filter(|file| file.cell(id, 1).is_some());
        if let Some(package) = in_package {
            let (unit, edits) = update_in(package, true, id, skeleton, root, moves)?;
            return Ok((unit, edits, None));
        }
        let name = root.get(&NAME).ok_or(DAMAGED)?;
        let old = self.find(skeleton, root, name)?;
        let mapped = MappedFile::open(&old).map_err(|error| error.to_string())?;
        let file = SplitFile::parse(&mapped.bytes)?;
        let (mut unit, mut edits) = update_in(&file, false, id, skeleton, root, moves)?;

        let folder = std::path::absolute(with_suffix(self.paths.output, ".dwo"));
        let folder = folder.map_err(|error| error.to_string())?;
        let stem = folder.join(old.file_stem().unwrap_or_default());
        let new = with_suffix(&stem, &format!("-{id:016x}.dwo"));
        edits.added[Kind::Strings] = [new.as_os_str().as_bytes(), &[0]].concat();
        unit.paths = Some([old, new]);
        if let Some(slot) = string_slot(skeleton, root, name) {
            let (size, base) = (skeleton.unit.offset_size, Base::AdditionsTo(Kind::Strings));
            edits.fix(Kind::StringOffsets, slot, size, base, 0);
            return Ok((unit, edits, None));
        }
        let name = RootOffset {
            field: Field::new(name.field.name, DW_FORM_strp),
            section: Kind::Strings,
            offset: 0,
        };
        Ok((unit, edits, Some(name)))
    }

    /// Looks where the compiler put the file, and then beside the program.
    fn find(&self, skeleton: &Context, root: &Root, name: &Attribute) -> Outcome<PathBuf> {
        let path = |attribute: &Attribute| {
            let (section, offset) = match attribute.field.form {
                DW_FORM_string => (attribute.bytes, 0),
                DW_FORM_strp => (skeleton.sections[Kind::Strings], attribute.value),
                DW_FORM_line_strp => (&self.line_strings.as_ref()?.bytes[..], attribute.value),
                _ => {
                    let slot = string_slot(skeleton, root, attribute)?;
                    let mut slot = cursor_at(skeleton.sections[Kind::StringOffsets], slot)?;
                    let offset = take_number(&mut slot, skeleton.unit.offset_size)?;
                    (skeleton.sections[Kind::Strings], offset)
                }
            };
            Some(PathBuf::from(OsStr::from_bytes(
                cursor_at(section, offset)?.c_string()?,
            )))
        };
        let name = path(name).ok_or(Problem::new("a .dwo file's name that can't be read"))?;
        let compiled_in = root
            .get(&[DW_AT_comp_dir])
            .and_then(path)
            .unwrap_or_default();
        let beside = self.paths.input.parent().unwrap_or(Path::new(""));
        let candidates = [
            compiled_in.join(&name),
            beside.join(&compiled_in).join(&name),
            beside.join(&name),
            beside.join(name.file_name().unwrap_or_default()),
        ];
        let found = candidates.into_iter().find(|path| path.is_file());
        found.ok_or_else(|| format!("a missing file, {}", name.display()).into())
    }
}

/// For a string that is named by index, where `.debug_str_offsets` has its offset.
fn string_slot(skeleton: &Context, root: &Root, string: &Attribute) -> Option<u64> {
    let is_indexed = matches!(
        string.field.form,
        DW_FORM_strx | DW_FORM_strx1 | DW_FORM_strx2 | DW_FORM_strx3 | DW_FORM_strx4
    );
    let table = root
        .value(&[DW_AT_str_offsets_base])
        .filter(|_| is_indexed)?;
    table.checked_add(string.value.checked_mul(skeleton.unit.offset_size.into())?)
}

fn update_in(
    file: &SplitFile,
    is_package: bool,
    id: u64,
    skeleton: &Context,
    root: &Root,
    moves: &Moves,
) -> Outcome<(SplitUnit, Edits)> {
    let version = skeleton.unit.version;
    let (mut sections, mut edits) = (skeleton.sections, Edits::default());
    for kind in SHARES {
        let (name, number) = section_of(kind, version);
        sections[kind] = match file.cell(id, number) {
            _ if !is_package => file.section(name),
            Some(cell) => file.section(name).get(file.share(cell)).ok_or(DAMAGED)?,
            None => &[],
        };
    }
    let start = file
        .cell(id, 1)
        .map_or(0, |cell| file.share(cell).start as u64);
    let is_wanted = |unit: &Unit| {
        let old_id = || {
            unit.root(sections[Kind::SplitAbbreviations])
                .ok()?
                .value(&[DW_AT_GNU_dwo_id])
        };
        unit.split_id.or_else(old_id) == Some(id) && unit.version == version
    };
    let mut candidates = file
        .sections
        .iter()
        .enumerate()
        .filter(|(_, (name, _))| *name == INFO);
    let found = candidates.find_map(|(index, (_, info))| {
        Some((
            index,
            Unit::all_from(info, start).flatten().find(is_wanted)?,
        ))
    });
    let (section, unit) = found.ok_or(Problem::new("a .dwo file from another build"))?;
    if unit.offset_size != 4 {
        return Err(Problem::new("split DWARF with 64-bit offsets"));
    }

    let lists = |section| Lists {
        section,
        start: 0,
        table: (version >= 5).then_some(LISTS_HEADER_SIZE as u64),
    };
    let mut context = Context {
        sections,
        unit,
        is_split: true,
        ranges: lists(Kind::SplitRanges),
        locations: lists(Kind::SplitLocations),
        ..*skeleton
    };
    edits.added[Kind::SplitLocations] = sections[Kind::SplitLocations].to_vec();
    if version < 5 {
        context.ranges = Lists {
            start: root.value(&[DW_AT_GNU_ranges_base]).unwrap_or(0),
            ..skeleton.ranges
        };
    } else if is_package && file.cell(id, 8).is_none() {
        return Err(Problem::new("a .dwp file with no range lists to add to"));
    } else {
        let old = Some(sections[Kind::SplitRanges]).filter(|old| !old.is_empty());
        edits.added[Kind::SplitRanges] = old.unwrap_or(&EMPTY_LISTS).to_vec();
    }
    let has_slots =
        |lists: &[u8]| lists.is_empty() || LISTS_HEADER_SIZE + 4 * slot_count(lists) <= lists.len();
    if version >= 5 && !SHARES[2..].iter().all(|&kind| has_slots(sections[kind])) {
        return Err(DAMAGED);
    }
    let split = SplitUnit {
        id,
        version,
        section,
        new_lists: entries::update(&context, moves, &[], &mut edits)?,
        paths: None,
    };
    if edits.end_of(Kind::SplitStrings) != 0 {
        edits.added[Kind::SplitStringOffsets] = sections[Kind::SplitStringOffsets].to_vec();
    }
    Ok((split, edits))
}

struct Pending {
    unit: SplitUnit,
    edits: Edits,
    starts: ByKind<u64>,
}

/// What is still to be written.
#[derive(Default)]
pub struct SplitFiles {
    units: Vec<Pending>,
    /// The old package, and the new one's path.
    pub package: Option<(MappedFile, PathBuf)>,
}

impl SplitFiles {
    pub fn add(&mut self, unit: SplitUnit, edits: Edits, &starts: &ByKind<u64>) {
        self.units.push(Pending {
            unit,
            edits,
            starts,
        });
    }

    pub fn write(self) -> Result<()> {
        let (packaged, loose): (Vec<_>, Vec<_>) = self
            .units
            .into_iter()
            .partition(|pending| pending.unit.paths.is_none());
        loose.into_par_iter().try_for_each(|pending| {
            let Some([old, new]) = pending.unit.paths.clone() else {
                return Ok(());
            };
            let folder = new.parent().unwrap_or(&new);
            fs::create_dir_all(folder).map_err(|error| Error::io("make it", folder, error))?;
            write_file(&MappedFile::open(&old)?, vec![pending], &new)
        })?;
        match self.package {
            Some((old, new)) => write_file(&old, packaged, &new),
            None => Ok(()),
        }
    }
}

fn write_file(old: &MappedFile, units: Vec<Pending>, path: &Path) -> Result<()> {
    let output = create_output(path)?;
    let updated = SplitFile::parse(&old.bytes).ok().and_then(|mut file| {
        units
            .into_iter()
            .try_for_each(|pending| pending.apply(&mut file))?;
        Some(file)
    });
    let file = updated.ok_or(io::Error::other(
        "its source changed, or it outgrew its offsets",
    ));
    file.and_then(|file| file.write(&mut BufWriter::new(output.file())))
        .map_err(|error| Error::io("write it", path, error))?;
    finish_output(output, path)
}

impl Pending {
    fn apply(mut self, file: &mut SplitFile) -> Option<()> {
        let (unit, shares) = (&self.unit, &mut self.edits.added);
        for fix in &self.edits.fixes {
            let section = match fix.section {
                Kind::SplitInfo => file.sections.get_mut(unit.section)?.1.to_mut(),
                kind => &mut shares[kind],
            };
            let (offset, size) = (fix.offset as usize, usize::from(fix.size));
            let place = section.get_mut(offset..offset + size)?;
            place.copy_from_slice(&fix.bytes(&self.starts)?[..size]);
        }
        let strings = std::mem::take(&mut shares[Kind::SplitStrings]);
        for string in strings.split_inclusive(|&byte| byte == 0) {
            add_string(
                file,
                string,
                &mut shares[Kind::SplitStringOffsets],
                unit.version,
            )?;
        }
        if unit.version >= 5 {
            complete_lists(&mut shares[Kind::SplitRanges], &unit.new_lists)?;
            complete_lists(&mut shares[Kind::SplitLocations], &[])?;
        }
        for kind in SHARES.into_iter().filter(|&kind| !shares[kind].is_empty()) {
            let (name, number) = section_of(kind, unit.version);
            match unit.paths {
                Some(_) => file.section_mut(name).clone_from(&shares[kind]),
                None => file.set_share(name, file.cell(unit.id, number)?, &shares[kind])?,
            }
        }
        Some(())
    }
}

/// Gives `string` the next index in a unit's `table`.
fn add_string(
    file: &mut SplitFile,
    string: &[u8],
    table: &mut Vec<u8>,
    version: u16,
) -> Option<()> {
    let strings = file.section_mut(b".debug_str.dwo");
    table.extend(u32::try_from(strings.len()).ok()?.to_le_bytes());
    strings.extend(string);
    if version >= 5 {
        let length = u32::try_from(table.len() - 4).ok()?;
        table[..4].copy_from_slice(&length.to_le_bytes());
    }
    Some(())
}

/// Gives slots to the lists at the offsets `new`, and sets the table's length.
fn complete_lists(table: &mut Vec<u8>, new: &[u64]) -> Option<()> {
    if table.is_empty() {
        return Some(());
    }
    let count = slot_count(table);
    let slots = LISTS_HEADER_SIZE..LISTS_HEADER_SIZE + 4 * count;
    let old = table.get(slots.clone())?.chunks(4).map(number);
    let offsets = old.chain(new.iter().map(|offset| offset - LISTS_HEADER_SIZE as u64));
    let shifted = offsets.flat_map(|offset| ((offset + 4 * new.len() as u64) as u32).to_le_bytes());
    table.splice(slots, shifted.collect::<Vec<_>>());
    let length = u32::try_from(table.len() - 4).ok()?;
    table[..4].copy_from_slice(&length.to_le_bytes());
    table[8..LISTS_HEADER_SIZE].copy_from_slice(&((count + new.len()) as u32).to_le_bytes());
    Some(())
}
