//! A file as the loader sees it.

use std::ops::Range;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::program_header::{PF_W, PF_X, PT_GNU_RELRO, PT_LOAD, PT_NOTE};
use goblin::elf::section_header::{
    SHT_FINI_ARRAY, SHT_INIT_ARRAY, SHT_NOBITS, SHT_NOTE, SHT_PREINIT_ARRAY, SHT_PROGBITS,
};
use goblin::elf::{Elf, Header, ProgramHeader, SectionHeader, header};

use super::Checked;
use super::isa::{self, Abi, Isa, Outline};

/// No real file comes near it, and sums of numbers below it don't overflow.
const ADDRESS_LIMIT: u64 = 1 << 47;

pub const CONTEXT: Ctx = Ctx {
    container: Container::Big,
    le: Endian::Little,
};

pub struct Image<'a> {
    pub isa: &'static dyn Isa,
    pub abi: &'static Abi,
    pub bytes: &'a [u8],
    pub header: Header,
    pub segments: Vec<ProgramHeader>,
    pub sections: Vec<SectionHeader>,
    pub loads: Vec<ProgramHeader>,
    /// Ascending.
    code: Vec<CodeSection>,
}

struct CodeSection {
    addresses: Range<u64>,
    is_plt: bool,
}

pub struct Note<'a> {
    kind: u32,
    owner: &'a [u8],
    content: &'a [u8],
}

impl Note<'_> {
    /// The same, but that a build id may be another.
    pub fn is_like(&self, other: &Note) -> bool {
        (self.kind, self.owner) == (other.kind, other.owner)
            && (self.is_build_id() || self.content == other.content)
    }

    pub fn is_build_id(&self) -> bool {
        self.kind == goblin::elf::note::NT_GNU_BUILD_ID && self.owner == b"GNU\0"
    }
}

impl<'a> Image<'a> {
    pub fn parse(bytes: &'a [u8]) -> Checked<Self> {
        let unreadable =
            |error: goblin::error::Error| format!("its headers can't be read: {error}");
        let header = Elf::parse_header(bytes).map_err(|_| "it is not an ELF file".to_owned())?;
        let isa = isa::of(&header)?;
        let segments = ProgramHeader::parse(
            bytes,
            header.e_phoff as usize,
            header.e_phnum.into(),
            CONTEXT,
        )
        .map_err(unreadable)?;
        let sections = SectionHeader::parse(
            bytes,
            header.e_shoff as usize,
            header.e_shnum.into(),
            CONTEXT,
        )
        .map_err(unreadable)?;
        let is_in_file = |offset: u64, size: u64| {
            size == 0
                || offset
                    .checked_add(size)
                    .is_some_and(|end| end <= bytes.len() as u64)
        };
        let is_sound = |segment: &ProgramHeader| {
            is_in_file(segment.p_offset, segment.p_filesz)
                && (segment.p_vaddr | segment.p_memsz | segment.p_offset) < ADDRESS_LIMIT
        };
        if let Some(index) = segments.iter().position(|segment| !is_sound(segment)) {
            return Err(format!("segment {index} lies outside the file"));
        }
        let is_sound = |section: &SectionHeader| {
            (section.sh_type == SHT_NOBITS || is_in_file(section.sh_offset, section.sh_size))
                && (section.sh_addr | section.sh_size) < ADDRESS_LIMIT
        };
        if let Some(index) = sections.iter().position(|section| !is_sound(section)) {
            return Err(format!("section {index} lies outside the file"));
        }
        let loads = segments
            .iter()
            .filter(|segment| segment.p_type == PT_LOAD)
            .cloned()
            .collect();
        let mut image = Self {
            isa,
            abi: isa.abi(),
            bytes,
            header,
            segments,
            sections,
            loads,
            code: Vec::new(),
        };
        let is_code = |section: &&SectionHeader| section.is_alloc() && section.is_executable();
        let describe = |section: &SectionHeader| {
            let name = image.name_of(section);
            CodeSection {
                addresses: section.sh_addr..section.sh_addr + section.sh_size,
                is_plt: name.starts_with(b".plt") || name == b".iplt",
            }
        };
        image.code = image
            .sections
            .iter()
            .filter(is_code)
            .map(describe)
            .collect();
        image.code.retain(|code| !code.addresses.is_empty());
        image.code.sort_by_key(|code| code.addresses.start);
        Ok(image)
    }

    pub fn is_fixed(&self) -> bool {
        self.header.e_type == header::ET_EXEC
    }

    pub fn segment(&self, kind: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type == kind)
    }

    pub fn load_at(&self, address: u64) -> Option<&ProgramHeader> {
        self.loads
            .iter()
            .find(|load| address.wrapping_sub(load.p_vaddr) < load.p_filesz)
    }

    /// From `address` to the end of its segment's bytes; empty if nothing of the file is loaded there.
    pub fn from(&self, address: u64) -> &'a [u8] {
        (self.load_at(address)).map_or(&[], |load| self.rest_of(load, address))
    }

    fn rest_of(&self, load: &ProgramHeader, address: u64) -> &'a [u8] {
        let start = load.p_offset + (address - load.p_vaddr);
        &self.bytes[start as usize..(load.p_offset + load.p_filesz) as usize]
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let load = self.load_at(address)?;
        Some(load.p_offset + (address - load.p_vaddr))
    }

    /// Like [`Self::from`], but empty outside the executable segments.
    pub fn code_from(&self, address: u64) -> &'a [u8] {
        let load = self.load_at(address).filter(|load| load.is_executable());
        load.map_or(&[], |load| self.rest_of(load, address))
    }

    /// An invalid instruction where there is no code.
    pub fn outline(&self, address: u64) -> Outline {
        self.isa.outline(self.code_from(address), address)
    }

    /// In a straight line.
    pub fn outlines(&self, code: Range<u64>) -> impl Iterator<Item = Outline> {
        let (bytes, mut next) = (self.range(code.clone()).unwrap_or_default(), code.start);
        std::iter::from_fn(move || {
            let rest = bytes.get((next - code.start) as usize..);
            let outline = self.isa.outline(rest.filter(|it| !it.is_empty())?, next);
            debug_assert!(outline.end > next);
            next = outline.end;
            Some(outline)
        })
    }

    /// If the code at `address` is the kind of jump that is patched over old code: where it leads.
    pub fn jump_target(&self, address: u64) -> Option<u64> {
        self.isa.jump_target(self.code_from(address), address)
    }

    pub fn range(&self, range: Range<u64>) -> Option<&'a [u8]> {
        self.from(range.start)
            .get(..range.end.checked_sub(range.start)? as usize)
    }

    pub fn u64_at(&self, address: u64) -> Option<u64> {
        self.from(address)
            .first_chunk()
            .map(|&bytes| u64::from_le_bytes(bytes))
    }

    pub fn i32_at(&self, address: u64) -> Option<i64> {
        self.from(address)
            .first_chunk()
            .map(|&bytes| i32::from_le_bytes(bytes).into())
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.load_at(address)
            .is_some_and(|load| load.p_flags & PF_X != 0)
    }

    pub fn is_constant(&self, address: u64) -> bool {
        self.load_at(address)
            .is_some_and(|load| load.p_flags & PF_W == 0)
    }

    /// Whether the loader makes `address` read-only once it has relocated the file. It protects whole pages.
    pub fn is_in_relro(&self, address: u64) -> bool {
        self.segment(PT_GNU_RELRO).is_some_and(|relro| {
            let end = relro.p_vaddr + relro.p_memsz;
            (relro.p_vaddr..end - end % self.abi.least_page_size).contains(&address)
        })
    }

    pub fn content(&self, section: &SectionHeader) -> &'a [u8] {
        section
            .file_range()
            .and_then(|range| self.bytes.get(range))
            .unwrap_or_default()
    }

    pub fn name_of(&self, section: &SectionHeader) -> &'a [u8] {
        let names = self.sections.get(usize::from(self.header.e_shstrndx));
        let rest = names.and_then(|names| self.content(names).get(section.sh_name..));
        let name = rest.and_then(|rest| std::ffi::CStr::from_bytes_until_nul(rest).ok());
        name.map_or(&[], |name| name.to_bytes())
    }

    pub fn section(&self, name: &str) -> Option<&SectionHeader> {
        let mut sections = self.sections.iter();
        sections.find(|section| self.name_of(section) == name.as_bytes())
    }

    /// Whether the section holds the program's own data.
    pub fn is_data(&self, section: &SectionHeader) -> bool {
        let has_content = matches!(
            section.sh_type,
            SHT_PROGBITS | SHT_INIT_ARRAY | SHT_FINI_ARRAY | SHT_PREINIT_ARRAY
        );
        has_content
            && section.is_alloc()
            && !section.is_executable()
            && !self.name_of(section).starts_with(b".eh_frame")
    }

    /// The section's aligned words, after their addresses.
    pub fn words(&self, section: &SectionHeader) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        let first = section.sh_addr.next_multiple_of(8);
        let bytes = self
            .content(section)
            .get((first - section.sh_addr) as usize..);
        let words = bytes.unwrap_or_default().as_chunks().0.iter();
        (first..)
            .step_by(8)
            .zip(words.map(|&word| u64::from_le_bytes(word)))
    }

    pub fn is_in_code_section(&self, address: u64) -> bool {
        let index = self
            .code
            .partition_point(|code| code.addresses.end <= address);
        (self.code.get(index)).is_some_and(|code| code.addresses.start <= address)
    }

    /// The sections of code but for the PLT's, ascending.
    pub fn own_code(&self) -> impl Iterator<Item = Range<u64>> {
        let own = self.code.iter().filter(|code| !code.is_plt);
        own.map(|code| code.addresses.clone())
    }

    pub fn section_bytes(&self, name: &str) -> Option<&'a [u8]> {
        self.section(name).map(|section| self.content(section))
    }

    /// The dynamic segment's tags and values.
    pub fn dynamic(&self) -> Vec<(u64, u64)> {
        let segment = self.segment(goblin::elf::program_header::PT_DYNAMIC);
        let entries = segment
            .into_iter()
            .flat_map(|segment| (segment.p_vaddr..segment.p_vaddr + segment.p_filesz).step_by(16));
        entries
            .map_while(|entry| {
                Some((
                    self.u64_at(entry).filter(|&tag| tag != 0)?,
                    self.u64_at(entry + 8)?,
                ))
            })
            .collect()
    }

    /// The addresses of the table that two dynamic tags give the start and the size of.
    pub fn table(&self, start_tag: u64, size_tag: u64) -> Range<u64> {
        let dynamic = self.dynamic();
        let value = |wanted| {
            dynamic
                .iter()
                .find(|&&(tag, _)| tag == wanted)
                .map_or(0, |&(_, value)| value)
        };
        value(start_tag)..value(start_tag).saturating_add(value(size_tag))
    }

    /// The address that stands for the file's first byte.
    pub fn base(&self) -> u64 {
        (self.loads.first()).map_or(0, |first| first.p_vaddr.wrapping_sub(first.p_offset))
    }

    /// Where old kernels, and programs that start from their file header, look for the program headers.
    pub fn header_table(&self) -> Range<u64> {
        let start = self.base().wrapping_add(self.header.e_phoff);
        let size = u64::from(self.header.e_phnum) * u64::from(self.header.e_phentsize);
        start..start.saturating_add(size)
    }

    fn note_sections(&self) -> impl Iterator<Item = &SectionHeader> {
        (self.sections.iter())
            .filter(|it| it.is_alloc() && it.sh_type == SHT_NOTE && it.sh_size != 0)
    }

    /// patchelf leaves segments behind when it moves their notes.
    pub fn starts_at_note(&self, segment: &ProgramHeader) -> bool {
        self.note_sections().any(|it| it.sh_addr == segment.p_vaddr)
    }

    /// Those that loaders see.
    pub fn notes(&self) -> Vec<Note<'a>> {
        let segments = self.segments.iter();
        let segments = segments.filter(|it| it.p_type == PT_NOTE && self.starts_at_note(it));
        let bytes = |it: &ProgramHeader| self.bytes.get(it.file_range()).unwrap_or_default();
        segments
            .flat_map(|it| notes_in(bytes(it), it.p_align))
            .collect()
    }

    pub fn section_notes(&self) -> Vec<Note<'a>> {
        let sections = self.note_sections();
        sections
            .flat_map(|it| notes_in(self.content(it), it.sh_addralign))
            .collect()
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        let mut notes = self.section_notes().into_iter();
        let note = notes.find(|note| note.is_build_id() && !note.content.is_empty());
        note.map(|note| note.content)
    }
}

fn notes_in(bytes: &[u8], alignment: u64) -> impl Iterator<Item = Note<'_>> {
    let alignment = if alignment == 8 { 8 } else { 4 };
    let word = |offset: usize| Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?));
    let mut start = 0;
    std::iter::from_fn(move || {
        let owner = start + 12..start + 12 + word(start)? as usize;
        let content = owner.end.next_multiple_of(alignment)
            ..owner.end.next_multiple_of(alignment) + word(start + 4)? as usize;
        let kind = word(start + 8)?;
        start = content.end.next_multiple_of(alignment);
        Some(Note {
            kind,
            owner: bytes.get(owner)?,
            content: bytes.get(content)?,
        })
    })
}
