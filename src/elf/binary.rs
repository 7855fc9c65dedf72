//! The headers of a linked file, checked once so that later steps can rely on them.

use std::ops::Range;

use object::{elf, pod};

use super::{Abi, Endian, LE};
use crate::base::bytes::{ADDRESS_LIMIT, Cursor};
use crate::base::error::{Error, Result};

const SECTION_LIMIT: usize = 60_000;
const SEGMENT_LIMIT: usize = 1_000;

pub struct Binary<'a> {
    pub data: &'a [u8],
    pub abi: &'static Abi,
    /// The largest on which the file loads. New segments are aligned to it, and share none.
    pub page_size: u64,
    pub header: elf::FileHeader64<Endian>,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section<'a>>,
    /// The dynamic section's entries, up to its terminator.
    pub dynamic: Vec<(elf::DynamicTag, u64)>,
    loads: Vec<Segment>,
    /// The sections that have loaded bytes, by address.
    loaded: Vec<Section<'a>>,
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub kind: elf::ProgramType,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Section<'a> {
    pub name: &'a [u8],
    pub kind: elf::SectionType,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub alignment: u64,
    pub entry_size: u64,
    /// Empty for a section that takes no room in the file.
    pub data: &'a [u8],
}

impl Segment {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.memory_size
    }

    /// The part of it that has these addresses, all of which are in the file.
    pub fn piece(&self, addresses: Range<u64>) -> Self {
        Self {
            offset: self.offset + (addresses.start - self.address),
            address: addresses.start,
            file_size: addresses.end - addresses.start,
            memory_size: addresses.end - addresses.start,
            ..*self
        }
    }
}

impl Section<'_> {
    pub fn is(&self, name: &str) -> bool {
        self.name == name.as_bytes()
    }

    pub fn is_loaded(&self) -> bool {
        self.flags & elf::SHF_ALLOC.0 != 0
    }

    pub fn is_code(&self) -> bool {
        self.is_loaded() && self.flags & elf::SHF_EXECINSTR.0 != 0 && !self.data.is_empty()
    }

    /// `.tbss`, which takes no addresses of the image.
    pub fn is_thread_local_zeros(&self) -> bool {
        self.kind == elf::SHT_NOBITS && self.flags & elf::SHF_TLS.0 != 0
    }

    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.size
    }

    pub fn shown_name(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.name)
    }
}

impl<'a> Binary<'a> {
    /// A file for another instruction set than those that are `known` is refused.
    pub fn parse(data: &'a [u8], known: &[&'static Abi]) -> Result<Self> {
        let (header, abi) = parse_header(data, known)?;
        let segments = parse_segments(data, &header)?;
        let sections = parse_sections(data, &header)?;
        let loads: Vec<_> = segments
            .iter()
            .filter(|segment| segment.kind == elf::PT_LOAD)
            .copied()
            .collect();
        if loads.is_empty() || !loads.is_sorted_by(|a, b| a.addresses().end <= b.address) {
            return Err(Error::malformed(
                "its loadable segments are missing or overlap",
            ));
        }
        let mut loaded = sections.clone();
        loaded.retain(|section| section.is_loaded() && !section.data.is_empty());
        loaded.sort_by_key(|section| section.address);
        let mut binary = Self {
            data,
            abi,
            page_size: page_size(abi, &loads),
            header,
            segments,
            sections,
            dynamic: Vec::new(),
            loads,
            loaded,
        };
        binary.dynamic = binary.parse_dynamic();
        Ok(binary)
    }

    /// Reads a file that goes with this one, such as its debug file.
    pub fn parse_companion<'c>(&self, data: &'c [u8]) -> Result<Binary<'c>> {
        Binary::parse(data, &[self.abi])
    }

    fn parse_dynamic(&self) -> Vec<(elf::DynamicTag, u64)> {
        let bytes = self
            .segment(elf::PT_DYNAMIC)
            .and_then(|segment| self.read(segment.address, segment.file_size));
        let mut cursor = Cursor::new(bytes.unwrap_or_default(), 0);
        std::iter::from_fn(|| Some((elf::DynamicTag(cursor.u64()? as i64), cursor.u64()?)))
            .take_while(|&(tag, _)| tag != elf::DT_NULL)
            .collect()
    }

    pub fn is_position_independent(&self) -> bool {
        self.header.e_type.get(LE) == elf::ET_DYN
    }

    /// Whether the file can only ever be a process's main program.
    pub fn is_executable(&self) -> bool {
        !self.is_position_independent()
            || self
                .tag(elf::DT_FLAGS_1)
                .is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0)
    }

    /// Whether the kernel may load it as another program's interpreter, as it does `ld.so` and musl's C library.
    pub fn is_interpreter(&self) -> bool {
        let is_import = |raw: &elf::Sym64<Endian>| {
            raw.st_shndx.get(LE).0 == 0 && raw.st_bind() == elf::STB_GLOBAL
        };
        !self.is_executable()
            && self.entry() != 0
            && self.segment(elf::PT_INTERP).is_none()
            && self.tag(elf::DT_NEEDED).is_none()
            && !self.dynamic_symbols().entries.iter().any(is_import)
    }

    pub fn entry(&self) -> u64 {
        self.header.e_entry.get(LE)
    }

    pub fn tag(&self, wanted: elf::DynamicTag) -> Option<u64> {
        self.dynamic
            .iter()
            .find(|&&(tag, _)| tag == wanted)
            .map(|&(_, value)| value)
    }

    pub fn segment(&self, kind: elf::ProgramType) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    /// The loadable segments, by address. There is at least one.
    pub fn loads(&self) -> &[Segment] {
        &self.loads
    }

    /// The address that stands for the file's first byte.
    pub fn base(&self) -> u64 {
        self.loads[0].address.wrapping_sub(self.loads[0].offset)
    }

    /// The greatest alignment of a loadable segment, and at least a page.
    pub fn load_alignment(&self) -> u64 {
        let alignments = self.loads.iter().map(|load| load.alignment);
        let valid = alignments.filter(|it| it.is_power_of_two() && *it < ADDRESS_LIMIT);
        valid.fold(self.page_size, u64::max)
    }

    /// From the lowest loaded address to the end of the highest segment.
    pub fn image(&self) -> Range<u64> {
        self.loads[0].address..self.loads[self.loads.len() - 1].addresses().end
    }

    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.is(name))
    }

    /// The sections that have loaded bytes, by address.
    pub fn loaded_sections(&self) -> &[Section<'a>] {
        &self.loaded
    }

    /// The section whose bytes in the file hold `address`.
    pub fn section_at(&self, address: u64) -> Option<&Section<'a>> {
        self.loaded[..self
            .loaded
            .partition_point(|section| section.address <= address)]
            .last()
            .filter(|section| section.addresses().contains(&address))
    }

    fn load_at(&self, address: u64) -> Option<&Segment> {
        self.loads
            .iter()
            .find(|load| address.wrapping_sub(load.address) < load.file_size)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.load_at(address)
            .map(|load| load.offset + (address - load.address))
    }

    /// The address of code at a file offset. Segments may share a page of the file, so only executable ones count.
    pub fn code_address_of(&self, offset: u64) -> Option<u64> {
        let holds = |load: &&Segment| {
            load.flags & elf::PF_X.0 != 0 && offset.wrapping_sub(load.offset) < load.file_size
        };
        self.loads
            .iter()
            .find(holds)
            .map(|load| load.address + (offset - load.offset))
    }

    /// The address and the bytes of the segment that holds `address`.
    pub fn segment_around(&self, address: u64) -> Option<(u64, &'a [u8])> {
        let start = self.load_at(address)?.address;
        Some((start, self.cursor(start)?.rest()))
    }

    /// Reads from `address` to the end of its segment's bytes.
    pub fn cursor(&self, address: u64) -> Option<Cursor<'a>> {
        let load = self.load_at(address)?;
        let start = load.offset + (address - load.address);
        Some(Cursor::new(
            &self.data[start as usize..(load.offset + load.file_size) as usize],
            address,
        ))
    }

    pub fn read(&self, address: u64, size: u64) -> Option<&'a [u8]> {
        self.cursor(address)?.take(size)
    }

    /// Whether nothing, not even the loader, writes to `address`.
    pub fn is_read_only(&self, address: u64) -> bool {
        self.load_at(address)
            .is_some_and(|load| load.flags & elf::PF_W.0 == 0)
    }
}

fn page_size(abi: &Abi, loads: &[Segment]) -> u64 {
    let alignments = loads.iter().map(|load| {
        let distance = load.address.wrapping_sub(load.offset);
        1 << (distance | load.alignment.max(1) | abi.page_size).trailing_zeros()
    });
    alignments.min().unwrap_or(0).max(abi.least_page_size)
}

fn parse_header(
    data: &[u8],
    known: &[&'static Abi],
) -> Result<(elf::FileHeader64<Endian>, &'static Abi)> {
    let names = || Vec::from_iter(known.iter().map(|abi| abi.name)).join(" and ");
    if !data.starts_with(&elf::ELFMAG) {
        return Err(Error::unsupported(match data {
            [] => "not an ELF file: it is empty".to_owned(),
            [b'#', b'!', ..] => {
                "not an ELF file: it is a script; give the program that it runs".to_owned()
            }
            [b'!', b'<', b'a', b'r', b'c', b'h', ..] => {
                "not an ELF file: it is a static library; give the linked program".to_owned()
            }
            _ => format!(
                "not an ELF file; rbolt takes {} Linux executables and shared libraries",
                names()
            ),
        }));
    }
    let (header, _) =
        pod::from_bytes::<elf::FileHeader64<Endian>>(data).map_err(|()| truncated("its header"))?;
    let is_own = |abi: &&Abi| {
        (
            header.e_ident.class,
            header.e_ident.data,
            header.e_machine.get(LE),
        ) == (elf::ELFCLASS64, elf::ELFDATA2LSB, abi.machine)
    };
    let abi = known.iter().copied().find(is_own).ok_or_else(|| {
        Error::unsupported(format!(
            "it is built for {}; rbolt rewrites only {}",
            foreign_name(header),
            names()
        ))
    })?;
    match header.e_type.get(LE) {
        elf::ET_EXEC | elf::ET_DYN => Ok((*header, abi)),
        elf::ET_REL => Err(Error::unsupported(
            "it is an object file; link it, and give the linked program",
        )),
        elf::ET_CORE => Err(Error::unsupported(
            "it is a core dump; give the program itself",
        )),
        other => Err(Error::malformed(format!("unknown file type {}", other.0))),
    }
}

/// What to call an architecture that is refused.
fn foreign_name(header: &elf::FileHeader64<Endian>) -> String {
    let name = match header.e_machine.get(LE) {
        _ if header.e_ident.data != elf::ELFDATA2LSB => "a big-endian architecture",
        elf::EM_X86_64 if header.e_ident.class != elf::ELFCLASS64 => "the 32-bit x32 ABI",
        elf::EM_386 => "32-bit x86",
        elf::EM_AARCH64 => "the 32-bit ABI of AArch64",
        elf::EM_ARM => "32-bit Arm",
        elf::EM_RISCV => "RISC-V",
        elf::EM_AMDGPU => "AMDGPU (see `rbolt gpu inspect`)",
        other => return format!("architecture number {}", other.0),
    };
    name.to_owned()
}

fn truncated(what: &str) -> Error {
    Error::malformed(format!("it is truncated: the file ends before {what}"))
}

fn slice(data: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    data.get(usize::try_from(offset).ok()?..)?
        .get(..usize::try_from(size).ok()?)
}

fn table<'a, T: pod::Pod>(
    data: &'a [u8],
    offset: u64,
    count: u16,
    entry_size: u16,
    what: &str,
) -> Result<&'a [T]> {
    if count != 0 && usize::from(entry_size) != size_of::<T>() {
        return Err(Error::malformed(format!(
            "{what} have entries of {entry_size} bytes"
        )));
    }
    slice(data, offset, u64::from(count) * u64::from(entry_size))
        .and_then(|bytes| pod::slice_from_all_bytes(bytes).ok())
        .ok_or_else(|| truncated(what))
}

fn parse_segments(data: &[u8], header: &elf::FileHeader64<Endian>) -> Result<Vec<Segment>> {
    let raw: &[elf::ProgramHeader64<Endian>] = table(
        data,
        header.e_phoff.get(LE),
        header.e_phnum.get(LE),
        header.e_phentsize.get(LE),
        "its program headers",
    )?;
    if raw.len() > SEGMENT_LIMIT {
        return Err(Error::unsupported(format!(
            "it has more than {SEGMENT_LIMIT} segments"
        )));
    }
    let parse = |(index, raw): (usize, &elf::ProgramHeader64<Endian>)| {
        let segment = Segment {
            kind: raw.p_type.get(LE),
            flags: raw.p_flags.get(LE).0,
            offset: raw.p_offset.get(LE),
            address: raw.p_vaddr.get(LE),
            file_size: raw.p_filesz.get(LE),
            memory_size: raw.p_memsz.get(LE),
            alignment: raw.p_align.get(LE),
        };
        if segment.file_size != 0 && slice(data, segment.offset, segment.file_size).is_none() {
            return Err(truncated(&format!("the end of segment {index}")));
        }
        let is_overfull = segment.kind == elf::PT_LOAD && segment.file_size > segment.memory_size;
        if segment.address.max(segment.memory_size).max(segment.offset) >= ADDRESS_LIMIT
            || is_overfull
        {
            return Err(Error::malformed(format!(
                "segment {index} has an address or size that no user program has"
            )));
        }
        Ok(segment)
    };
    raw.iter().enumerate().map(parse).collect()
}

fn parse_sections<'a>(
    data: &'a [u8],
    header: &elf::FileHeader64<Endian>,
) -> Result<Vec<Section<'a>>> {
    let (offset, count) = (header.e_shoff.get(LE), header.e_shnum.get(LE));
    if offset == 0 {
        return Err(Error::unsupported(
            "it has no section headers, as after sstrip or a packer; give the file from before that step",
        ));
    }
    // A count of zero stands for one too large for the field.
    if count == 0 || usize::from(count) > SECTION_LIMIT {
        return Err(Error::unsupported(format!(
            "it has more than {SECTION_LIMIT} sections"
        )));
    }
    let raw: &[elf::SectionHeader64<Endian>] = table(
        data,
        offset,
        count,
        header.e_shentsize.get(LE),
        "its section headers",
    )?;
    let names = raw
        .get(usize::from(header.e_shstrndx.get(LE).0))
        .and_then(|names| slice(data, names.sh_offset.get(LE), names.sh_size.get(LE)))
        .ok_or_else(|| Error::malformed("its section names are missing"))?;
    let parse = |(index, raw): (usize, &elf::SectionHeader64<Endian>)| {
        let name = names
            .get(raw.sh_name.get(LE) as usize..)
            .and_then(|rest| Cursor::new(rest, 0).c_string());
        let mut section = Section {
            name: name.ok_or_else(|| Error::malformed(format!("section {index} has no name")))?,
            kind: raw.sh_type.get(LE),
            flags: raw.sh_flags.get(LE).0,
            address: raw.sh_addr.get(LE),
            offset: raw.sh_offset.get(LE),
            size: raw.sh_size.get(LE),
            link: raw.sh_link.get(LE),
            info: raw.sh_info.get(LE),
            alignment: raw.sh_addralign.get(LE),
            entry_size: raw.sh_entsize.get(LE),
            data: &[],
        };
        let is_aligned = section.alignment == 0 || section.alignment.is_power_of_two();
        if section.address.max(section.size).max(section.offset) >= ADDRESS_LIMIT || !is_aligned {
            return Err(Error::malformed(format!(
                "section {} has an impossible address, size or alignment",
                section.shown_name()
            )));
        }
        if !matches!(section.kind, elf::SHT_NOBITS | elf::SHT_NULL) && section.size != 0 {
            section.data = slice(data, section.offset, section.size).ok_or_else(|| {
                truncated(&format!("the end of section {}", section.shown_name()))
            })?;
        }
        Ok(section)
    };
    raw.iter().enumerate().map(parse).collect()
}
