//! One code object: an ELF file of kernels and the functions that they call.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rbolt_amdgpu::{Cfg, Code, CodeError, KernelHeader, Role, Target};
use rustc_hash::FxHashMap;

pub type Elf<'data> = ElfFile64<'data, LittleEndian>;

const METADATA_NOTE: u32 = 32;

pub struct CodeObject<'data> {
    pub target: Target,
    /// Where it lies in the file that it was read from; none if it was compressed there.
    pub file_range: Option<Range<u64>>,
    /// In the order of their addresses.
    pub functions: Vec<Function>,
    bytes: Cow<'data, [u8]>,
    is_raw: bool,
}

#[derive(Clone, Debug)]
pub struct Function {
    /// The symbol, mangled and without `.kd`.
    pub name: String,
    /// ELF virtual addresses, which are what a PC sample's `code_object_offset` counts. In an
    /// object that is not yet linked they are file offsets, if it has several code sections.
    pub addresses: Range<u64>,
    /// None for a device function.
    pub kernel: Option<Kernel>,
    bytes: Option<Range<usize>>,
}

/// What a kernel needs, from the code object's metadata. Hand-written code may not say.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Kernel {
    pub sgprs: Option<u64>,
    pub vgprs: Option<u64>,
    pub agprs: Option<u64>,
    pub lds_bytes: Option<u64>,
    pub scratch_bytes: Option<u64>,
    pub wave_size: Option<u64>,
}

pub fn is_code_object(bytes: &[u8]) -> bool {
    const EM_AMDGPU: [u8; 2] = 224u16.to_le_bytes();
    bytes.starts_with(b"\x7fELF") && bytes.get(18..20) == Some(&EM_AMDGPU)
}

impl<'data> CodeObject<'data> {
    pub(super) fn parse(bytes: Cow<'data, [u8]>, file_range: Option<Range<u64>>) -> Result<Self> {
        ensure!(is_code_object(&bytes), "it is not an AMDGPU ELF file");
        let elf = Elf::parse(&*bytes).context("its ELF structure is damaged or cut off")?;
        let flags = bytes[48..]
            .first_chunk()
            .map_or(0, |&it| u32::from_le_bytes(it));
        let mut target = Target::from_elf(flags, bytes[8]);
        let mut functions = read_functions(&elf);
        for function in &mut functions {
            let named = function.skip_header(&bytes).and_then(|it| it.target);
            target = named.filter(|_| target.is_unspecified()).unwrap_or(target);
        }
        Ok(Self {
            target,
            functions,
            file_range,
            bytes,
            is_raw: false,
        })
    }

    /// Machine code with no file around it, as one function named `main`.
    pub fn raw(bytes: &'data [u8], target: &str) -> Result<Self> {
        let mut function = Function {
            name: "main".to_owned(),
            addresses: 0..bytes.len() as u64,
            kernel: Some(Kernel::default()),
            bytes: Some(0..bytes.len()),
        };
        function.skip_header(bytes);
        Ok(Self {
            target: Target::named(target)?,
            file_range: Some(0..bytes.len() as u64),
            functions: vec![function],
            bytes: bytes.into(),
            is_raw: true,
        })
    }

    /// The function whose code holds `address`.
    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let after = (self.functions).partition_point(|it| it.addresses.start <= address);
        let function = &self.functions[after.checked_sub(1)?];
        function.addresses.contains(&address).then_some(function)
    }

    pub fn function_starting_at(&self, address: u64) -> Option<&Function> {
        self.function_at(address)
            .filter(|it| it.addresses.start == address)
    }

    pub fn cfg(&self, function: &Function) -> Result<Cfg, CodeError> {
        self.with_code(function, |code| code.cfg())
    }

    pub fn instruction_addresses(&self, function: &Function) -> Result<Vec<u64>, CodeError> {
        self.with_code(function, |code| code.instruction_addresses())
    }

    fn with_code<T>(&self, function: &Function, read: impl FnOnce(Code) -> T) -> T {
        read(Code {
            target: self.target,
            bytes: function.code(&self.bytes),
            address: function.addresses.start,
            role: match function.kernel {
                _ if self.is_raw => Role::Raw,
                Some(_) => Role::Kernel,
                None => Role::Function,
            },
            is_function: &|address| self.function_starting_at(address).is_some(),
        })
    }
}

impl Function {
    /// Empty if its symbol covers none of the file.
    fn code<'a>(&self, file: &'a [u8]) -> &'a [u8] {
        (self.bytes.clone().and_then(|range| file.get(range))).unwrap_or_default()
    }

    /// If it starts with a header, it is a kernel, and its code starts after that.
    fn skip_header(&mut self, file: &[u8]) -> Option<KernelHeader> {
        let header = KernelHeader::of(self.code(file))?;
        self.bytes.as_mut()?.start += header.entry_offset;
        self.addresses.start += header.entry_offset as u64;
        self.kernel = Some(Kernel {
            sgprs: Some(header.sgprs.into()),
            vgprs: Some(header.vgprs.into()),
            agprs: None,
            lds_bytes: Some(header.lds_bytes.into()),
            scratch_bytes: Some(header.scratch_bytes.into()),
            wave_size: header.wave_size.map(u64::from),
        });
        Some(header)
    }
}

fn read_functions(elf: &Elf) -> Vec<Function> {
    let mut kernels = read_metadata(elf).unwrap_or_default();
    let symbols = || elf.symbols().chain(elf.dynamic_symbols());
    for name in symbols().filter_map(|symbol| symbol.name().ok()?.strip_suffix(".kd")) {
        if !kernels.contains_key(name) {
            kernels.insert(name.to_owned(), Kernel::default());
        }
    }
    let code_sections =
        (elf.sections()).filter(|it| it.kind() == SectionKind::Text && it.size() > 0);
    let sections_overlap =
        elf.kind() == object::ObjectKind::Relocatable && code_sections.count() > 1;

    let mut starts: Vec<_> = symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text)
        .filter_map(|symbol| {
            let section = elf.section_by_index(symbol.section_index()?).ok()?;
            let (file_offset, _) = section.file_range()?;
            let base = if sections_overlap {
                file_offset
            } else {
                section.address()
            };
            let offset = symbol.address().checked_sub(section.address())?;
            let name = String::from_utf8_lossy(symbol.name_bytes().ok()?).into_owned();
            let room = section.size().saturating_sub(offset);
            let place = (base.checked_add(offset)?, file_offset.checked_add(offset)?);
            Some((place, name, symbol.size(), room))
        })
        .collect();
    starts.sort_unstable();
    starts.dedup();

    let functions = starts
        .iter()
        .map(|&((address, offset), ref name, size, room)| {
            // Assembly often gives no size; the function then runs up to the next one.
            let next = starts.get(starts.partition_point(|other| other.0.0 <= address));
            let gap = next.map_or(room, |next| (next.0.0 - address).min(room));
            let size = if size == 0 { gap } else { size };
            let end = address.checked_add(size).zip(offset.checked_add(size));
            Function {
                name: name.clone(),
                addresses: address..address.saturating_add(size),
                kernel: kernels.get(name).copied(),
                bytes: (end.filter(|_| size <= room)).map(|(_, end)| offset as usize..end as usize),
            }
        });
    functions.collect()
}

/// The kernels that the MessagePack note describes, by the names of their functions.
fn read_metadata(elf: &Elf) -> Option<FxHashMap<String, Kernel>> {
    let mut kernels = FxHashMap::default();
    for section in elf.elf_section_table().iter() {
        let Ok(Some(mut notes)) = section.notes(LittleEndian, elf.data()) else {
            continue;
        };
        while let Some(note) = notes.next().ok()? {
            if note.name() != b"AMDGPU" || note.n_type(LittleEndian).0 != METADATA_NOTE {
                continue;
            }
            let metadata =
                rmpv::decode::read_value_ref_with_max_depth(&mut note.desc(), 32).ok()?;
            for kernel in field(&metadata, "amdhsa.kernels")?.as_array()? {
                let rmpv::ValueRef::String(symbol) = field(kernel, ".symbol")? else {
                    return None;
                };
                let number = |key| field(kernel, key)?.as_u64();
                let needs = Kernel {
                    sgprs: number(".sgpr_count"),
                    vgprs: number(".vgpr_count"),
                    agprs: number(".agpr_count"),
                    lds_bytes: number(".group_segment_fixed_size"),
                    scratch_bytes: number(".private_segment_fixed_size"),
                    wave_size: number(".wavefront_size"),
                };
                kernels.insert(symbol.as_str()?.trim_end_matches(".kd").to_owned(), needs);
            }
        }
    }
    Some(kernels)
}

fn field<'a>(map: &'a rmpv::ValueRef<'a>, key: &str) -> Option<&'a rmpv::ValueRef<'a>> {
    let rmpv::ValueRef::Map(entries) = map else {
        return None;
    };
    let is_key =
        |name: &_| matches!(name, rmpv::ValueRef::String(name) if name.as_str() == Some(key));
    entries
        .iter()
        .find(|entry| is_key(&entry.0))
        .map(|entry| &entry.1)
}
