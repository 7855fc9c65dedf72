//! Looks into built files and reports.

use std::ops::Range;

use object::elf::{PF_W, PF_X, PT_GNU_PROPERTY, PT_GNU_RELRO, PT_GNU_STACK, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSegment, ObjectSymbol};
use serde_json::Value;

use crate::common::address_map::{self, AddressMap};

pub type Elf<'a> = ElfFile64<'a, LE>;

pub fn parse(bytes: &[u8]) -> Elf<'_> {
    Elf::parse(bytes).unwrap()
}

/// The addresses of the symbol with exactly this name.
pub fn symbol(elf: &Elf, name: &str) -> Option<Range<u64>> {
    let symbol = elf
        .symbols()
        .find(|symbol| symbol.is_definition() && symbol.name() == Ok(name))?;
    Some(symbol.address()..symbol.address() + symbol.size())
}

pub fn file_range(elf: &Elf, addresses: Range<u64>) -> Range<usize> {
    let segment = elf
        .segments()
        .filter(|segment| segment.address() <= addresses.start)
        .last()
        .unwrap();
    let offset = |address: u64| (address - segment.address() + segment.file_range().0) as usize;
    offset(addresses.start)..offset(addresses.end)
}

pub fn bytes_at<'a>(elf: &Elf<'a>, addresses: Range<u64>) -> &'a [u8] {
    &elf.data()[file_range(elf, addresses)]
}

/// The entry of the report's list `functions` or `left_alone` for the function at `address`.
pub fn entry<'r>(report: &'r Value, list: &str, address: u64) -> Option<&'r Value> {
    report[list]
        .as_array()
        .unwrap()
        .iter()
        .find(|function| function["address"] == address)
}

pub fn address_map(elf: &Elf) -> AddressMap {
    address_map::read(elf.section_by_name(".note.rbolt").unwrap().data().unwrap())
}

pub fn assert_hardening_kept(input: &Elf, output: &Elf) {
    let marks = |elf: &Elf| {
        let headers = elf.elf_program_headers().iter();
        let kept = headers.filter_map(|header| match header.p_type(LE) {
            PT_GNU_STACK | PT_GNU_PROPERTY => Some((0, header.p_memsz(LE), header.p_flags(LE))),
            PT_GNU_RELRO => Some((header.p_vaddr(LE), header.p_memsz(LE), header.p_flags(LE))),
            PT_LOAD if header.p_flags(LE).0 & PF_W.0 != 0 => {
                // patchelf makes the first segment writable, and that may start lower.
                let size = header.p_memsz(LE) * u64::from(header.p_offset(LE) != 0);
                Some((
                    header.p_vaddr(LE) + header.p_memsz(LE),
                    size,
                    header.p_flags(LE),
                ))
            }
            _ => None,
        });
        let properties = elf
            .section_by_name(".note.gnu.property")
            .map(|note| note.data().unwrap().to_vec());
        (kept.collect::<Vec<_>>(), properties)
    };
    assert_eq!(marks(input), marks(output));
    let hot = output
        .section_by_name(".text.hot")
        .expect("new code")
        .address();
    let mut holders = output.elf_program_headers().iter().filter(|header| {
        header.p_type(LE) == PT_LOAD && hot.wrapping_sub(header.p_vaddr(LE)) < header.p_memsz(LE)
    });
    assert_eq!(
        holders.next().unwrap().p_flags(LE).0 & (PF_W.0 | PF_X.0),
        PF_X.0
    );
}
