//! Finds a stripped program's separate debug file, where gdb would look for it.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Binary, MappedFile};
use crate::base::bytes::{Cursor, hex};

const DEBUG_ROOT: &str = "/usr/lib/debug";
pub const EMBEDDED_SECTION: &str = ".gnu_debugdata";
/// Symbols compress to a tenth or so.
const GREATEST_RATIO: u64 = 200;

/// Where the debug file of the program at `path` may be.
pub fn debug_file_places(binary: &Binary, path: &Path) -> Vec<PathBuf> {
    let mut places: Vec<PathBuf> = Vec::new();
    if let Some([first, rest @ ..]) = binary.build_id_note().map(|note| note.content) {
        places.push(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{}.debug", hex(rest)).into());
    }
    if let (Some((name, _)), Ok(path)) = (debug_link(binary), path.canonicalize())
        && let Some(folder) = path.parent()
    {
        let mirror = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
        places.extend([
            folder.join(name),
            folder.join(".debug").join(name),
            mirror.join(name),
        ]);
    }
    places
}

pub fn find_debug_file(binary: &Binary, path: &Path) -> Option<MappedFile> {
    let belongs = |file: &MappedFile| {
        binary
            .parse_companion(&file.bytes)
            .is_ok_and(|debug| !debug.symbols().is_empty() && binary.is_described_by(&debug))
    };
    debug_file_places(binary, path)
        .iter()
        .filter_map(|path| MappedFile::open(path).ok())
        .find(belongs)
}

/// The ELF file of symbols that Fedora's packages keep inside a stripped program: gdb's MiniDebugInfo.
pub fn embedded_debug_file(binary: &Binary) -> Option<Vec<u8>> {
    let section = binary.section(EMBEDDED_SECTION);
    let packed = section.filter(|it| !it.is_loaded())?.data;
    let mut bytes = Vec::new();
    let limit = (packed.len() as u64).saturating_mul(GREATEST_RATIO);
    let mut reader = lzma_rust2::XzReader::new(packed, true).take(limit);
    let size = reader.read_to_end(&mut bytes).ok()?;
    ((size as u64) < limit && binary.parse_companion(&bytes).is_ok()).then_some(bytes)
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
