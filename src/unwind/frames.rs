//! An index of the input's `.eh_frame`, or of its `.debug_frame`.

use super::pointer::Encoding;
use crate::base::bytes::Cursor;
use crate::base::error::{Error, Result};
use crate::elf::{Binary, FrameAbi};

pub(super) const DEBUG_CIE_ID: u32 = u32::MAX;

pub struct Frames<'a> {
    /// In `.debug_frame`, CIEs have another mark, and are named by their offset and not their distance.
    is_debug: bool,
    /// Whether a CIE asks for the second key for return addresses, or for tagged stacks. The verifier can't read one.
    has_rare_protection: bool,
    pub(super) abi: &'static FrameAbi,
    pub(super) address: u64,
    pub(super) bytes: &'a [u8],
    pub(super) cies: Vec<Cie<'a>>,
    /// In file order.
    pub fdes: Vec<Fde<'a>>,
    /// The pointers that must be adjusted when the section moves: offset, encoding and target.
    pub(super) pointers: Vec<(u32, Encoding, u64)>,
    /// Offsets of the zero-length entries, at which readers stop.
    pub(super) terminators: Vec<u32>,
}

/// The routine that interprets a function's LSDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Personality {
    pub(super) encoding: Encoding,
    pub(super) address: u64,
}

pub(super) struct Cie<'a> {
    pub(super) offset: u32,
    pub(super) has_augmentation: bool,
    pub(super) address_encoding: Encoding,
    pub(super) lsda_encoding: Encoding,
    pub(super) personality: Option<Personality>,
    /// Whether it has likely factors and the usual return column, and is no signal frame.
    pub is_ordinary: bool,
    pub code_factor: u64,
    pub data_factor: i64,
    /// Its addresses are offsets in the section, here and in an FDE.
    pub instructions: Cursor<'a>,
}

pub struct Fde<'a> {
    pub start: u64,
    pub size: u64,
    pub lsda: Option<u64>,
    pub(super) offset: u32,
    pub(super) cie: u32,
    pub(super) instructions: Cursor<'a>,
}

impl Fde<'_> {
    /// Linkers leave empty or null entries for discarded code, which could shadow real ones.
    pub fn is_live(&self) -> bool {
        self.size != 0 && self.start != 0
    }
}

impl<'a> Frames<'a> {
    pub fn parse(binary: &Binary<'a>) -> Result<Self> {
        let Some(section) = binary
            .section(".eh_frame")
            .filter(|section| section.is_loaded())
        else {
            return Self::parse_section(&[], 0, &binary.abi.frames);
        };
        Self::parse_section(section.data, section.address, &binary.abi.frames)
    }

    pub fn parse_section(bytes: &'a [u8], address: u64, abi: &'static FrameAbi) -> Result<Self> {
        Self::parse_entries(bytes, address, abi, false)
    }

    /// `None` unless more entries can follow it.
    pub fn parse_debug_section(bytes: &'a [u8], abi: &'static FrameAbi) -> Option<Self> {
        let frames = Self::parse_entries(bytes, 0, abi, true).ok()?;
        (frames.bytes.len() == bytes.len()).then_some(frames)
    }

    fn parse_entries(
        bytes: &'a [u8],
        address: u64,
        abi: &'static FrameAbi,
        is_debug: bool,
    ) -> Result<Self> {
        if bytes.len() > i32::MAX as usize {
            return Err(Error::unsupported("its .eh_frame is larger than 2 GiB"));
        }
        let mut frames = Self {
            is_debug,
            has_rare_protection: false,
            address,
            bytes,
            abi,
            cies: Vec::new(),
            fdes: Vec::new(),
            pointers: Vec::new(),
            terminators: Vec::new(),
        };
        let mut cursor = Cursor::new(bytes, address);
        while cursor.rest().len() >= 4 {
            let offset = (cursor.address() - address) as u32;
            frames.parse_entry(&mut cursor, offset).ok_or_else(|| {
                Error::malformed(format!(
                    "the entry at offset {offset:#x} of .eh_frame can't be read"
                ))
            })?;
        }
        if frames.has_rare_protection {
            return Err(Error::unsupported(
                "its unwind tables are for the B key or for tagged stacks; compile it without `+b-key` and `-fsanitize=memtag-stack`",
            ));
        }
        frames.bytes = &bytes[..bytes.len() - cursor.rest().len()];
        Ok(frames)
    }

    pub fn personality(&self, fde: &Fde) -> Option<Personality> {
        self.cies[fde.cie as usize].personality
    }

    pub fn starts_entry(&self, address: u64) -> bool {
        let offset = address.wrapping_sub(self.address) as u32;
        self.cies
            .binary_search_by_key(&offset, |cie| cie.offset)
            .is_ok()
            || self
                .fdes
                .binary_search_by_key(&offset, |fde| fde.offset)
                .is_ok()
            || self.terminators.binary_search(&offset).is_ok()
    }

    pub(super) fn cie_offset(&self, fde: &Fde) -> u32 {
        self.cies[fde.cie as usize].offset
    }

    fn parse_entry(&mut self, cursor: &mut Cursor<'a>, offset: u32) -> Option<()> {
        let length = cursor.u32()?;
        if length == 0 {
            self.terminators.push(offset);
            return Some(());
        }
        let mut entry = cursor.split(length.into())?;
        match entry.u32()? {
            DEBUG_CIE_ID if self.is_debug => self.parse_cie(entry, offset),
            cie_offset if self.is_debug => self.parse_fde(entry, offset, cie_offset),
            0 => self.parse_cie(entry, offset),
            distance => self.parse_fde(entry, offset, (offset + 4).checked_sub(distance)?),
        }
    }

    fn by_offset(&self, cursor: Cursor<'a>) -> Cursor<'a> {
        Cursor::new(cursor.rest(), cursor.address() - self.address)
    }

    fn pointer(&mut self, cursor: &mut Cursor, encoding: Encoding) -> Option<u64> {
        let offset = (cursor.address() - self.address) as u32;
        let target = encoding.read(cursor)?;
        if encoding.is_relative() {
            encoding.size()?;
            self.pointers.push((offset, encoding, target));
        }
        Some(target)
    }

    fn parse_cie(&mut self, mut entry: Cursor<'a>, offset: u32) -> Option<()> {
        let (version, augmentation) = (entry.u8()?, entry.c_string()?);
        match version {
            1 | 3 => {}
            // The sizes of an address and of a segment selector.
            4 if self.is_debug && entry.array()? == [8, 0] => {}
            _ => return None,
        }
        let (code_factor, data_factor) = (entry.uleb()?, entry.sleb()?);
        let return_column = if version == 1 {
            entry.u8()?.into()
        } else {
            entry.uleb()?
        };
        let mut cie = Cie {
            offset,
            has_augmentation: !augmentation.is_empty(),
            address_encoding: Encoding::ABSOLUTE,
            lsda_encoding: Encoding::OMITTED,
            personality: None,
            code_factor,
            data_factor,
            is_ordinary: matches!((code_factor, data_factor), (1 | 4, -4 | -8))
                && return_column == u64::from(self.abi.return_column),
            instructions: entry,
        };
        if cie.has_augmentation {
            let size = entry.uleb()?;
            let mut data = entry.split(size)?;
            for letter in augmentation.strip_prefix(b"z")? {
                match letter {
                    b'R' => cie.address_encoding = Encoding(data.u8()?),
                    b'L' => cie.lsda_encoding = Encoding(data.u8()?),
                    b'P' => {
                        let encoding = Encoding(data.u8()?);
                        cie.personality = Some(Personality {
                            encoding,
                            address: self.pointer(&mut data, encoding)?,
                        });
                    }
                    b'S' => cie.is_ordinary = false,
                    b'B' | b'G' => self.has_rare_protection = true,
                    _ => return None,
                }
            }
        }
        cie.is_ordinary &=
            cie.lsda_encoding == Encoding::OMITTED || !cie.lsda_encoding.is_indirect();
        cie.instructions = self.by_offset(entry);
        self.cies.push(cie);
        Some(())
    }

    fn parse_fde(&mut self, mut entry: Cursor<'a>, offset: u32, cie_offset: u32) -> Option<()> {
        let cie = self
            .cies
            .binary_search_by_key(&cie_offset, |cie| cie.offset)
            .ok()?;
        let Cie {
            has_augmentation,
            address_encoding,
            lsda_encoding,
            ..
        } = self.cies[cie];
        let start = self.pointer(&mut entry, address_encoding)?;
        let size = address_encoding.read_number(&mut entry)?;
        // In debug sections, lld gives discarded code the highest address.
        let (start, size) = if self.is_debug && start.checked_add(size).is_none() {
            (0, 0)
        } else {
            (start, size)
        };
        start.checked_add(size)?;
        let mut lsda = None;
        if has_augmentation {
            let size = entry.uleb()?;
            let mut data = entry.split(size)?;
            if lsda_encoding != Encoding::OMITTED {
                lsda =
                    Some(self.pointer(&mut data, lsda_encoding)?).filter(|&address| address != 0);
            }
        }
        self.fdes.push(Fde {
            start,
            size,
            lsda,
            offset,
            cie: cie as u32,
            instructions: self.by_offset(entry),
        });
        Some(())
    }
}
