//! `rbolt verify` catches each kind of damage to a sound output.

use std::ops::Range;

use iced_x86::{Code, ConstantOffsets, Decoder, Instruction, Mnemonic, OpKind};
use object::{Object, ObjectSection};

use crate::common::Folder;
use crate::inspect::{self, Elf};

crate::tests!(
    changed_instructions,
    changed_table_entries,
    changed_unwind_rows,
    changed_call_sites,
    changed_old_bytes,
    changed_trampolines,
    lost_hardening,
    unrelated_files,
);

/// A sound output, of which copies are damaged.
pub struct Subject {
    folder: Folder,
    bytes: Vec<u8>,
}

impl Subject {
    pub fn new(compiler: &str, case: &str, flags: &str) -> Self {
        let folder = Folder::new();
        folder.compile(
            compiler,
            &format!("tests/programs/cases/{case}"),
            flags,
            "app",
        );
        folder.shell("rbolt app -o out --shuffle 1 >log");
        Self::of(folder)
    }

    /// `folder` has the files `app` and `out`.
    pub fn of(folder: Folder) -> Self {
        assert!(folder.shell("rbolt verify app out").contains("verified"));
        let bytes = folder.read("out");
        Self { folder, bytes }
    }

    pub fn elf(&self) -> Elf<'_> {
        inspect::parse(&self.bytes)
    }

    pub fn section(&self, name: &str) -> Range<u64> {
        let elf = self.elf();
        let section = elf.section_by_name(name).unwrap();
        section.address()..section.address() + section.size()
    }

    /// Flips bits of the byte at each address in turn. Every flip must be caught, and at least one as `cause`.
    #[track_caller]
    pub fn assert_catches(&self, addresses: impl IntoIterator<Item = u64>, bits: u8, cause: &str) {
        let elf = self.elf();
        let mut causes = Vec::new();
        for address in addresses {
            let mut bytes = self.bytes.clone();
            bytes[inspect::file_range(&elf, address..address).start] ^= bits;
            self.folder.write("damaged", bytes);
            match rbolt::verify(&self.folder.path("app"), &self.folder.path("damaged")) {
                Ok(_) => panic!("no alarm for bits {bits:#x} at {address:#x} ({cause})"),
                Err(error) => causes.push(error.to_string()),
            }
        }
        assert!(
            causes.iter().any(|found| found.contains(cause)),
            "{cause}: {causes:#?}"
        );
    }

    /// The new instructions of these functions.
    fn instructions(&self, names: &[&str]) -> Vec<(Instruction, ConstantOffsets)> {
        let elf = self.elf();
        let fragments = names
            .iter()
            .flat_map(|name| ["", ".warm", ".cold"].map(|suffix| format!("{name}{suffix}")));
        let mut all = Vec::new();
        for code in fragments.filter_map(|name| inspect::symbol(&elf, &name)) {
            let mut decoder =
                Decoder::with_ip(64, inspect::bytes_at(&elf, code.clone()), code.start, 0);
            while decoder.can_decode() {
                let instruction = decoder.decode();
                all.push((instruction, decoder.get_constant_offsets(&instruction)));
            }
        }
        all
    }
}

fn changed_instructions() {
    let subject = Subject::new("gcc", "switches.c", "-O2");
    let instructions = subject.instructions(&["dense", "in_loop", "unbounded", "main"]);
    let bytes = |offset: fn(&Instruction, &ConstantOffsets) -> Option<usize>| {
        let offsets = instructions.iter().map(move |(instruction, constants)| {
            (instruction.ip(), offset(instruction, constants))
        });
        offsets.filter_map(|(address, offset)| Some(address + offset? as u64))
    };
    // Makes `sub` of `add`.
    subject.assert_catches(
        bytes(|it, _| (it.code() == Code::Add_rm32_r32).then(|| it.len() - 2)),
        0x28,
        "operation",
    );
    subject.assert_catches(
        bytes(|it, _| {
            (it.code() == Code::Mov_rm32_r32 && it.op0_kind() == OpKind::Register)
                .then(|| it.len() - 1)
        }),
        1,
        "operands",
    );
    subject.assert_catches(
        bytes(|it, at| {
            (it.mnemonic() == Mnemonic::Add && at.has_immediate()).then(|| at.immediate_offset())
        }),
        2,
        "operands",
    );
    subject.assert_catches(
        bytes(|_, at| at.has_displacement().then(|| at.displacement_offset())),
        4,
        "displacement",
    );
    subject.assert_catches(
        bytes(|it, _| it.is_call_near().then(|| it.len() - 4)),
        0x10,
        "target",
    );
    subject.assert_catches(
        bytes(|it, _| (it.is_jcc_near() || it.is_jmp_near()).then(|| it.len() - 3)),
        0x10,
        "leads to",
    );
    let condition: fn(&Instruction, &ConstantOffsets) -> _ =
        |it, _| it.is_jcc_short_or_near().then(|| it.is_jcc_near().into());
    subject.assert_catches(bytes(condition), 2, "condition");
    subject.assert_catches(bytes(condition), 1, "verification failed");
}

fn changed_table_entries() {
    for (flags, entry_size) in [("-O2", 4), ("-O2 -fno-pic -no-pie", 8)] {
        let subject = Subject::new("gcc", "cold_fragment_switch.c", flags);
        subject.assert_catches(
            subject.section(".rodata.rbolt").skip(1).step_by(entry_size),
            0x10,
            "leads to",
        );
    }
    let subject = Subject::new("gcc", "computed_goto.c", "-O2 -Wl,-z,pack-relative-relocs");
    subject.assert_catches(
        subject.section(".data.rel.ro").skip(1).step_by(8),
        0x10,
        "verification failed",
    );
}

fn changed_unwind_rows() {
    let subject = Subject::new("gcc", "switches.c", "-O2");
    let frames = subject.section(".eh_frame");
    let bytes = inspect::bytes_at(&subject.elf(), frames.clone());
    // Each entry is a length, three words, no augmentation, and instructions.
    let (mut start, mut offsets) = (0, Vec::new());
    let word = |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().unwrap());
    while word(start) != 0 {
        let is_new = (frames.start + start as u64 + 8)
            .wrapping_add_signed((word(start + 8) as i32).into())
            >= subject.section(".text.hot").start;
        const DEFINE_CFA_OFFSET: u8 = 0x0e;
        if word(start + 4) != 0 && is_new {
            let first = (start + 17..start + 19).find(|&at| bytes[at] == DEFINE_CFA_OFFSET);
            offsets.extend(first.map(|at| frames.start + at as u64 + 1));
        }
        start += 4 + word(start) as usize;
    }
    subject.assert_catches(offsets, 0x40, "unwind row");
    subject.assert_catches(
        subject.section(".eh_frame_hdr").skip(12).step_by(4),
        4,
        ".eh_frame_hdr",
    );
}

fn changed_call_sites() {
    let subject = Subject::new("g++", "exceptions.cpp", "-O2");
    assert_catches_call_site(&subject, ".gcc_except_table.rbolt");
}

/// Changes the first one in the section with this name.
pub fn assert_catches_call_site(subject: &Subject, name: &str) {
    let mut tables = subject.section(name);
    let mut bytes = inspect::bytes_at(&subject.elf(), tables.clone());
    // A table may have no call site.
    while let Some(rest) = bytes.strip_prefix(&[0xff, 0xff, 1, 0]) {
        (bytes, tables.start) = (rest, tables.start + 4);
    }
    // After the first table's optional base, optional types, encoding and size come its call sites.
    let past_number = |at: usize| {
        at + 1
            + bytes[at..]
                .iter()
                .position(|byte| byte & 0x80 == 0)
                .unwrap()
    };
    let types = if bytes[0] == 0xff { 1 } else { 5 };
    let encoding = if bytes[types] == 0xff {
        types + 1
    } else {
        past_number(types + 1)
    };
    let size = past_number(past_number(encoding + 1));
    let pad = past_number(size);
    for (field, bits) in [(pad, 0x10), (past_number(pad), 1)] {
        subject.assert_catches([tables.start + field as u64], bits, "verification failed");
    }
    assert!(bytes[size] > 1, "a call site that can shrink");
    subject.assert_catches(
        [tables.start + size as u64],
        bytes[size] & 0x7f,
        "verification failed",
    );
}

fn changed_old_bytes() {
    let subject = Subject::new("gcc", "switches.c", "-O2 -Wl,-q");
    let old_body = inspect::symbol(&subject.elf(), "dense.old").unwrap();
    subject.assert_catches(old_body.take(40), 0x20, "changed for no reason");
    for section in [
        ".rodata",
        ".data",
        ".got.plt",
        ".init_array",
        ".dynstr",
        ".rela.dyn",
    ] {
        subject.assert_catches(
            subject.section(section).step_by(7),
            0x20,
            "changed for no reason",
        );
    }
    subject.assert_catches(
        subject.section(".dynamic").step_by(8).take(20),
        0x20,
        "dynamic",
    );
}

fn changed_trampolines() {
    let subject = Subject::new("gcc", "switches.c", "-O2 -static");
    let trampolines = inspect::address_map(&subject.elf()).trampolines;
    let displacements = |byte| {
        trampolines
            .iter()
            .take(4)
            .map(move |start| start + 1 + byte)
    };
    subject.assert_catches(displacements(0), 0x01, "in the copy of the function");
    subject.assert_catches(displacements(2), 0x40, "doesn't lead to the copy");
}

fn lost_hardening() {
    let subject = Subject::new("gcc", "switches.c", "-O2");
    let flags =
        (0..subject.elf().elf_program_headers().len() as u64).map(|index| 64 + 56 * index + 4);
    let is_enforced = |&flags: &u64| {
        matches!(
            subject.bytes[flags as usize - 4..][..4],
            [1, 0, 0, 0] | [0x51 | 0x52, 0xe5, ..]
        )
    };
    subject.assert_catches(flags.filter(is_enforced), 2, "writable");
}

fn unrelated_files() {
    let folder = Subject::new("gcc", "switches.c", "-O2 -Wl,--build-id=none").folder;
    folder.shell("gcc -O1 -Wl,--build-id=none switches.c -o other");
    folder.assert_refuses("rbolt verify other out", "out: verification failed");
    folder.assert_refuses("rbolt verify app app", "no address map");
    folder.assert_refuses("rbolt verify app switches.c", "not an ELF file");
    folder.assert_refuses("rbolt verify missing out", "missing: ");
}
