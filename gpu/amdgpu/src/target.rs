//! GPU models, as an ELF header's flags name them.

use super::CodeError;

/// Targets that share an instruction encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generation {
    Gfx8,
    Gfx9,
    Gfx10,
    Gfx11,
    Gfx12,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    flags: u32,
    abi_version: u8,
}

/// The values of `EF_AMDGPU_MACH`, from the AMDGPU ELF ABI.
const PROCESSORS: &[(u8, &str)] = &[
    (0x20, "gfx600"),
    (0x21, "gfx601"),
    (0x22, "gfx700"),
    (0x23, "gfx701"),
    (0x24, "gfx702"),
    (0x25, "gfx703"),
    (0x26, "gfx704"),
    (0x28, "gfx801"),
    (0x29, "gfx802"),
    (0x2a, "gfx803"),
    (0x2b, "gfx810"),
    (0x2c, "gfx900"),
    (0x2d, "gfx902"),
    (0x2e, "gfx904"),
    (0x2f, "gfx906"),
    (0x30, "gfx908"),
    (0x31, "gfx909"),
    (0x32, "gfx90c"),
    (0x33, "gfx1010"),
    (0x34, "gfx1011"),
    (0x35, "gfx1012"),
    (0x36, "gfx1030"),
    (0x37, "gfx1031"),
    (0x38, "gfx1032"),
    (0x39, "gfx1033"),
    (0x3a, "gfx602"),
    (0x3b, "gfx705"),
    (0x3c, "gfx805"),
    (0x3d, "gfx1035"),
    (0x3e, "gfx1034"),
    (0x3f, "gfx90a"),
    (0x40, "gfx940"),
    (0x41, "gfx1100"),
    (0x42, "gfx1013"),
    (0x43, "gfx1150"),
    (0x44, "gfx1103"),
    (0x45, "gfx1036"),
    (0x46, "gfx1101"),
    (0x47, "gfx1102"),
    (0x48, "gfx1200"),
    (0x49, "gfx1250"),
    (0x4a, "gfx1151"),
    (0x4b, "gfx941"),
    (0x4c, "gfx942"),
    (0x4e, "gfx1201"),
    (0x4f, "gfx950"),
    (0x51, "gfx9-generic"),
    (0x52, "gfx10-1-generic"),
    (0x53, "gfx10-3-generic"),
    (0x54, "gfx11-generic"),
    (0x55, "gfx1152"),
    (0x58, "gfx1153"),
    (0x59, "gfx12-generic"),
    (0x5a, "gfx1251"),
    (0x5f, "gfx9-4-generic"),
];

impl Target {
    pub fn from_elf(flags: u32, abi_version: u8) -> Self {
        Self { flags, abi_version }
    }

    /// Takes a target ID, such as `gfx90a:xnack-`. Its features don't change the encoding.
    pub fn named(id: &str) -> Result<Self, CodeError> {
        let processor = id.split(':').next().unwrap_or(id);
        let known = (PROCESSORS.iter()).find(|it| it.1.eq_ignore_ascii_case(processor));
        let target = known.map(|&(flags, _)| Self::from_elf(flags.into(), 0));
        (target.filter(|target| target.generation().is_some()))
            .ok_or_else(|| CodeError::UnknownTarget(id.to_owned()))
    }

    /// Whether the flags leave the processor out, as those of the earliest code objects do.
    pub fn is_unspecified(self) -> bool {
        (self.flags as u8) < PROCESSORS[0].0
    }

    fn processor(self) -> Option<&'static str> {
        let known = PROCESSORS.iter().find(|it| it.0 == self.flags as u8);
        known.map(|&(_, name)| name)
    }

    /// None for a target whose instructions rbolt can't decode.
    pub(super) fn generation(self) -> Option<Generation> {
        match self.processor()?.strip_prefix("gfx")?.as_bytes() {
            [b'8', ..] => Some(Generation::Gfx8),
            [b'9', ..] => Some(Generation::Gfx9),
            [b'1', b'0', ..] => Some(Generation::Gfx10),
            [b'1', b'1', ..] => Some(Generation::Gfx11),
            [b'1', b'2', ..] => Some(Generation::Gfx12),
            _ => None,
        }
    }

    /// gfx1250 and gfx1251 add 64-bit literals and wider formats to gfx12.
    pub(super) fn is_gfx125(self) -> bool {
        self.processor()
            .is_some_and(|name| name.starts_with("gfx125"))
    }

    pub(super) fn is_gfx950(self) -> bool {
        self.processor() == Some("gfx950")
    }
}

/// The target ID, such as `gfx90a:xnack-`.
impl std::fmt::Display for Target {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(processor) = self.processor() else {
            return write!(formatter, "unknown-{:#x}", self.flags as u8);
        };
        formatter.write_str(processor)?;
        // Before code object version 4 these bits could not tell "off" from "any".
        for (feature, shift) in [("sramecc", 10), ("xnack", 8)] {
            match self.flags >> shift & 3 {
                2 if self.abi_version >= 2 => write!(formatter, ":{feature}-")?,
                3 if self.abi_version >= 2 => write!(formatter, ":{feature}+")?,
                _ => {}
            }
        }
        Ok(())
    }
}
