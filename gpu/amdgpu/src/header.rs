//! `amd_kernel_code_t`, the 256 bytes before a kernel's instructions in code objects up to version 2
//! and in Mesa's. Later versions keep these facts in a descriptor, apart from the code.

use super::Target;

const SIZE: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct KernelHeader {
    /// From the header's start to the first instruction.
    pub entry_offset: usize,
    /// Old code objects name their target nowhere else that rbolt reads.
    pub target: Option<Target>,
    pub scratch_bytes: u32,
    pub lds_bytes: u32,
    pub sgprs: u16,
    pub vgprs: u16,
    pub wave_size: Option<u32>,
}

impl KernelHeader {
    /// The header that `code` starts with. Its first words make no sense as instructions, so it is
    /// known by them: raw code has no symbol to tell.
    pub fn of(code: &[u8]) -> Option<Self> {
        let header: &[u8; SIZE] = code.first_chunk()?;
        let half = |offset: usize| u16::from_le_bytes([header[offset], header[offset + 1]]);
        let word = |offset: usize| u32::from(half(offset)) | u32::from(half(offset + 2)) << 16;
        let (version, machine_kind, entry_offset) = (word(0), half(8), word(16) as usize);
        let is_header = (version, machine_kind, word(20)) == (1, 1, 0)
            && (SIZE..=code.len()).contains(&entry_offset)
            && entry_offset % 4 == 0;
        is_header.then(|| Self {
            entry_offset,
            target: Target::named(&format!("gfx{}{}{:x}", half(10), half(12), half(14))).ok(),
            scratch_bytes: word(60),
            lds_bytes: word(64),
            sgprs: half(84),
            vgprs: half(86),
            wave_size: 1u32.checked_shl(header[103].into()),
        })
    }
}
