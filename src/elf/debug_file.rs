//! Finds a stripped program's separate debug file, where gdb would look for it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Binary, MappedFile};
use crate::base::bytes::{Cursor, hex};

const DEBUG_ROOT: &str = "/usr/lib/debug";

pub fn find_debug_file(binary: &Binary, path: &Path) -> Option<MappedFile> {
    let build_id = binary.build_id_note().map(|note| note.content);
    let link = debug_link(binary);
    let mut candidates: Vec<PathBuf> = Vec::new();
    if let Some([first, rest @ ..]) = build_id {
        candidates.push(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{}.debug", hex(rest)).into());
    }
    if let (Some((name, _)), Ok(path)) = (link, path.canonicalize()) {
        let folder = path.parent()?;
        let mirror = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?);
        candidates.extend([
            folder.join(name),
            folder.join(".debug").join(name),
            mirror.join(name),
        ]);
    }
    let belongs = |file: &MappedFile| {
        binary
            .parse_companion(&file.bytes)
            .is_ok_and(|debug| !debug.symbols().is_empty() && binary.is_described_by(&debug))
    };
    candidates
        .iter()
        .filter_map(|path| MappedFile::open(path).ok())
        .find(belongs)
}

impl Binary<'_> {
    /// Whether `debug` is this program's debug file: by build id, else by the link's checksum, else by layout.
    pub fn is_described_by(&self, debug: &Binary) -> bool {
        if let Some(note) = self.build_id_note() {
            return debug
                .build_id_note()
                .is_some_and(|other| other.content == note.content);
        }
        if let Some((_, checksum)) = debug_link(self) {
            return checksum == crc32(debug.data);
        }
        let layout = |binary: &Binary| {
            let loaded = binary.sections.iter().filter(|section| section.is_loaded());
            loaded
                .map(|section| section.addresses())
                .collect::<Vec<_>>()
        };
        layout(self) == layout(debug)
    }
}

/// The debug file's name and checksum.
fn debug_link<'a>(binary: &Binary<'a>) -> Option<(&'a OsStr, u32)> {
    let data = binary.section(".gnu_debuglink")?.data;
    let name = Path::new(OsStr::from_bytes(Cursor::new(data, 0).c_string()?)).file_name()?;
    Some((name, u32::from_le_bytes(*data.last_chunk()?)))
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
