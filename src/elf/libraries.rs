//! The libraries that a file needs, and where it has the loader look for them.

use object::elf;

use super::{Binary, Section};

impl<'a> Binary<'a> {
    pub fn dynamic_strings(&self) -> Option<&Section<'a>> {
        let address = self.tag(elf::DT_STRTAB)?;
        self.section_at(address).filter(|it| it.address == address)
    }

    fn texts_of(&self, wanted: elf::DynamicTag) -> impl Iterator<Item = &'a [u8]> {
        let strings = self.dynamic_strings().map_or(&[][..], |it| it.data);
        let entries = self.dynamic.iter().filter(move |&&(tag, _)| tag == wanted);
        entries
            .filter_map(|&(_, offset)| strings.get(offset as usize..)?.split(|&it| it == 0).next())
    }

    pub fn needed_libraries(&self) -> impl Iterator<Item = &'a [u8]> {
        self.texts_of(elf::DT_NEEDED)
    }

    /// Folders, parted by colons.
    pub fn search_path(&self) -> Option<&'a [u8]> {
        (self.texts_of(elf::DT_RUNPATH).last()).or(self.texts_of(elf::DT_RPATH).last())
    }

    /// Whether the libraries that it loads go by its search path too, as they do unless that is `DT_RUNPATH`.
    pub fn passes_search_path_on(&self) -> bool {
        self.tag(elf::DT_RUNPATH).is_none()
    }

    pub fn interpreter(&self) -> Option<&'a [u8]> {
        self.cursor(self.segment(elf::PT_INTERP)?.address)?
            .c_string()
    }

    /// The loader, and the libraries that share private interfaces with it, must be of one build.
    pub fn is_part_of_c_library(&self) -> bool {
        let strings = self.dynamic_strings().map_or(&[][..], |it| it.data);
        self.is_interpreter()
            || strings
                .split(|&it| it == 0)
                .any(|it| it == b"GLIBC_PRIVATE")
    }
}
