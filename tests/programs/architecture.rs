//! What differs between the architectures that the cases are built for. AArch64 programs run under QEMU.

use crate::common::project_path;

#[derive(Clone, Copy, PartialEq)]
pub enum Architecture {
    X86_64,
    AArch64,
}

/// This processor enforces BTI and pointer authentication, where a file asks for them.
pub const QEMU: &str = "qemu-aarch64 -cpu max,pauth-impdef=on -L /usr/aarch64-linux-gnu";

/// The flags for a file with the BTI property. Debian 12's start files lack it, so it gets others.
pub fn with_bti() -> String {
    let start = project_path("tests/programs/aarch64/start.S");
    format!(
        "-mbranch-protection=standard -nostartfiles -Wl,-z,force-bti {}",
        start.display()
    )
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::AArch64];

    pub fn name(self) -> &'static str {
        ["x86-64", "aarch64"][self as usize]
    }

    /// The command for a compiler or for one of GNU's tools.
    pub fn tool(self, name: &str) -> String {
        match (self, name) {
            (Self::AArch64, "gcc" | "g++" | "strip" | "objcopy") => {
                format!("aarch64-linux-gnu-{name}")
            }
            (Self::AArch64, "clang" | "clang++") => format!("{name} --target=aarch64-linux-gnu"),
            _ => name.to_owned(),
        }
    }

    /// What comes before a program's name to run it.
    pub fn runner(self) -> &'static str {
        ["", QEMU][self as usize]
    }

    /// Repeated, it is an instruction that kills the program.
    pub fn trap(self) -> u8 {
        [0xcc, 0][self as usize]
    }

    /// Of the trampoline that starts `code`. A far one starts with a push.
    pub fn jump_size(self, code: &[u8]) -> u64 {
        match (self, code) {
            (Self::X86_64, _) => 5,
            (Self::AArch64, [_, _, _, 0xa9, ..]) => 16,
            (Self::AArch64, _) => 4,
        }
    }

    /// How many bytes at a function's start still run once it is patched.
    pub fn entry_size(self, body: &[u8]) -> u64 {
        match (self, body) {
            (Self::X86_64, [0xe9, ..]) => 5,
            (Self::X86_64, [0xf3, 0x0f, 0x1e, 0xfa, 0xe9, ..]) => 9,
            (Self::AArch64, [_, _, _, 0x14..=0x17, ..]) => 4,
            (Self::AArch64, [_, 0x23 | 0x24, 0x03, 0xd5, ..]) => 8,
            _ => 0,
        }
    }
}
