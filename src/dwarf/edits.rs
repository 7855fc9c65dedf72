//! One unit's changes. They overwrite a few bytes and add to the ends of sections, so no entry ever moves, and all
//! that refers to one stays right.

use std::borrow::Cow;
use std::ops::{Index, IndexMut, Range};

use crate::base::bytes::number;

/// The sections that hold something of a unit.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Info,
    Abbreviations,
    Lines,
    /// Before DWARF 5.
    Ranges,
    RangeLists,
    /// Before DWARF 5.
    Locations,
    LocationLists,
    Addresses,
    Strings,
    StringOffsets,
    /// These are the unit's shares of a `.dwo` or `.dwp` file.
    SplitInfo,
    SplitAbbreviations,
    SplitStringOffsets,
    /// Only what is added, as a package's units share their strings.
    SplitStrings,
    SplitRanges,
    SplitLocations,
}

impl Kind {
    /// Those of the program's own file, in order.
    pub const NAMES: [&str; 10] = [
        ".debug_info",
        ".debug_abbrev",
        ".debug_line",
        ".debug_ranges",
        ".debug_rnglists",
        ".debug_loc",
        ".debug_loclists",
        ".debug_addr",
        ".debug_str",
        ".debug_str_offsets",
    ];
}

#[derive(Clone, Copy, Default)]
pub struct ByKind<T>(pub [T; Kind::SplitLocations as usize + 1]);

impl<T> Index<Kind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: Kind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<Kind> for ByKind<T> {
    fn index_mut(&mut self, kind: Kind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

/// What a number lacks until it is known where each unit's additions go.
#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    Nothing,
    AdditionsTo(Kind),
    /// As for additions to `.debug_addr`; then it is divided by 8 and written as LEB128.
    AddressIndex,
}

/// A number to be written over up to 8 bytes.
#[derive(Clone, Copy)]
pub struct Fix {
    pub section: Kind,
    pub offset: u64,
    pub size: u8,
    pub base: Base,
    pub value: u64,
}

impl Fix {
    /// `starts` says where the unit's additions go. `None` if the number doesn't fit.
    pub fn bytes(&self, starts: &ByKind<u64>) -> Option<[u8; 8]> {
        let value = match self.base {
            Base::Nothing => self.value,
            Base::AdditionsTo(kind) => self.value.wrapping_add(starts[kind]),
            Base::AddressIndex => {
                let offset = self.value.wrapping_add(starts[Kind::Addresses]);
                let index = Some(offset / 8).filter(|index| index * 8 == offset)?;
                padded_uleb(index, self.size.into())?
            }
        };
        (self.size == 8 || value >> (8 * self.size) == 0).then_some(value.to_le_bytes())
    }
}

/// LEB128 in exactly `size` bytes, as a little-endian number.
fn padded_uleb(value: u64, size: u32) -> Option<u64> {
    let byte = |index: u32| value >> (7 * index) & 0x7f | u64::from(index + 1 < size) << 7;
    (value >> (7 * size) == 0).then(|| (0..size).map(|index| byte(index) << (8 * index)).sum())
}

#[derive(Default)]
pub struct Edits {
    /// For the split kinds but `SplitInfo`, the unit's whole new share.
    pub added: ByKind<Vec<u8>>,
    pub fixes: Vec<Fix>,
    /// The new code that belongs to the unit.
    pub new_ranges: Vec<Range<u64>>,
}

impl Edits {
    pub fn fix(&mut self, section: Kind, offset: u64, size: u8, base: Base, value: u64) {
        self.fixes.push(Fix {
            section,
            offset,
            size,
            base,
            value,
        });
    }

    /// Makes `old`, which lies at `offset`, into `new`, of the same length.
    pub fn overwrite(&mut self, section: Kind, offset: u64, old: &[u8], new: &[u8]) {
        for ((old, new), offset) in old.chunks(8).zip(new.chunks(8)).zip((offset..).step_by(8)) {
            if old != new {
                self.fix(section, offset, new.len() as u8, Base::Nothing, number(new));
            }
        }
    }

    /// The offset among the additions to a section at which the next will be.
    pub fn end_of(&self, section: Kind) -> u64 {
        self.added[section].len() as u64
    }
}

/// Why something can't be updated. It completes "because of ...".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem(pub Cow<'static, str>);

pub type Outcome<T> = Result<T, Problem>;

impl Problem {
    pub const fn new(cause: &'static str) -> Self {
        Self(Cow::Borrowed(cause))
    }
}

impl From<String> for Problem {
    fn from(cause: String) -> Self {
        Self(cause.into())
    }
}
