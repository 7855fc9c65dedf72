//! Where the input's segments end, and new ones may start.

use crate::elf::Binary;

/// A linker aligns segments to more than a page so that the kernel can give them huge pages. None is larger.
pub const GREATEST_ALIGNMENT: u64 = 2 << 20;

/// That of the new segments, which is that of the old.
pub fn segment_alignment(binary: &Binary) -> u64 {
    binary.load_alignment().min(GREATEST_ALIGNMENT)
}

/// Where the bytes that the input loads end in the file.
pub fn loaded_end(binary: &Binary) -> u64 {
    let loads = binary.loads().iter().filter(|load| load.file_size != 0);
    let ends = loads.map(|load| load.offset + load.file_size);
    ends.max().unwrap_or(0)
}

/// How many bytes of `.bss` must be in the file. Before version 6.7, Linux clears an interpreter's only in its last
/// segment, and that is now one of ours.
pub fn zeros_in_file(binary: &Binary) -> u64 {
    let last = binary.loads()[binary.loads().len() - 1];
    match last.offset + last.file_size == loaded_end(binary) && binary.is_interpreter() {
        true => last.memory_size - last.file_size,
        false => 0,
    }
}

/// Where the first new segment can start: above `.bss`, on a page of its own, and with no more than the rest of a page
/// as padding in the file.
pub fn first_free_address(binary: &Binary) -> u64 {
    // lld puts an empty `.bss` where its segment would have been, and GNU strip would count it among ours.
    let end = binary.image().end;
    let strays = (binary.sections.iter().filter(|it| it.is_loaded()))
        .filter(|it| it.address > end && it.address - end <= 2 * segment_alignment(binary));
    let [address, offset] = [
        strays.map(|it| it.address + 1).fold(end, u64::max),
        loaded_end(binary) + zeros_in_file(binary),
    ]
    .map(|end| end.next_multiple_of(binary.page_size));
    address + offset.wrapping_sub(address) % segment_alignment(binary)
}

/// Where a segment starts that follows one ending at `end`: on a page of its own, but with no padding in the file.
pub fn next_segment_address(binary: &Binary, end: u64) -> u64 {
    end.next_multiple_of(64) + segment_alignment(binary)
}

/// Where writable memory may start, if the new read-only sections end at `end`. The writer may yet add a build id, the
/// loader's tables with more symbols, and the program headers.
pub fn address_after_additions(binary: &Binary, end: u64) -> u64 {
    let page_size = binary.page_size;
    let movable: u64 = (binary.sections.iter())
        .filter(|section| section.is_loaded() && section.kind != object::elf::SHT_PROGBITS)
        .map(|section| 3 * section.data.len() as u64 + page_size)
        .sum();
    // The headers' own segment has the address of its offset, which may be the greater.
    let unloaded = loaded_end(binary).saturating_sub(binary.image().end - binary.image().start);
    (end + movable + unloaded + 4 * page_size).next_multiple_of(page_size)
}
