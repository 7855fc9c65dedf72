//! The fuzz targets' bodies, on seeded mutations of real files. `$RBOLT_MUTATIONS` multiplies their number.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::fuzzing;
use object::{Object, ObjectSection};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::common::Folder;
use crate::inspect;

crate::tests!(
    verifier,
    elf,
    eh_frame,
    lsda,
    address_map,
    profile,
    profile_of_a_program
);

const EXTREMES: [u64; 8] = [
    0,
    1,
    0x7f,
    0xffff,
    0x7fff_ffff,
    0xffff_ffff,
    1 << 46,
    u64::MAX,
];

/// Gives `body` the sound bytes, and then `count` copies with a few changes in one of `regions`.
fn mutate(sound: &[u8], regions: &[Range<usize>], count: u64, body: impl Fn(&[u8]) -> bool) {
    assert!(body(sound), "the sound bytes are refused");
    let count =
        count * std::env::var("RBOLT_MUTATIONS").map_or(1, |factor| factor.parse().unwrap());
    let (mut accepted, mut panicked) = (0, Vec::new());
    for seed in 0..count {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut bytes, region) = (sound.to_vec(), regions.choose(&mut random).unwrap());
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(region.clone());
            match random.random_range(0..5) {
                0 => bytes[at] = random.random(),
                1 => bytes[at] ^= 1 << random.random_range(0..8),
                2 => bytes[at] = sound[random.random_range(region.clone())],
                _ => {
                    let size = 1 << random.random_range(0..4);
                    let value = EXTREMES.choose(&mut random).unwrap().to_le_bytes();
                    bytes[at / size * size..]
                        .iter_mut()
                        .zip(&value[..size])
                        .for_each(|(byte, &new)| *byte = new);
                }
            }
        }
        match catch_unwind(AssertUnwindSafe(|| body(&bytes))) {
            Ok(is_accepted) => accepted += u64::from(is_accepted),
            Err(_) => panicked.push(seed),
        }
    }
    assert!(panicked.is_empty(), "these seeds panic: {panicked:?}");
    assert!(
        0 < accepted && accepted < count,
        "{accepted} of {count} were accepted"
    );
}

fn mutate_all(sound: &[u8], count: u64, body: impl Fn(&[u8]) -> bool) {
    mutate(sound, std::slice::from_ref(&(0..sound.len())), count, body);
}

fn with_app(flags: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(
        "g++",
        "tests/programs/cases/exceptions.cpp",
        &format!("-O2 {flags}"),
        "app",
    );
    folder
}

fn section(bytes: &[u8], name: &str) -> Range<usize> {
    let (start, size) = inspect::parse(bytes)
        .section_by_name(name)
        .unwrap()
        .file_range()
        .unwrap();
    start as usize..(start + size) as usize
}

/// Every section of an ELF file, with more weight on its headers and its code.
fn regions(bytes: &[u8]) -> Vec<Range<usize>> {
    let elf = inspect::parse(bytes);
    let contents = elf
        .sections()
        .filter_map(|section| section.file_range())
        .filter(|&(_, size)| size > 0);
    let mut regions: Vec<_> = contents
        .map(|(start, size)| start as usize..(start + size) as usize)
        .collect();
    let program_headers = 0..64 + size_of_val(elf.elf_program_headers());
    let section_headers = bytes.len() - 64 * elf.sections().count()..bytes.len();
    for region in [program_headers, section_headers, section(bytes, ".text")] {
        regions.extend(vec![region; 10]);
    }
    regions
}

fn elf() {
    for flags in [
        "-Wl,-q,-z,pack-relative-relocs",
        "-fno-pic -no-pie -s -fuse-ld=lld",
    ] {
        let bytes = with_app(flags).read("app");
        mutate(&bytes, &regions(&bytes), 700, fuzzing::elf);
    }
}

fn eh_frame() {
    let bytes = with_app("").read("app");
    mutate_all(
        &bytes[section(&bytes, ".eh_frame")],
        10_000,
        fuzzing::eh_frame,
    );
}

fn lsda() {
    let folder = Folder::new();
    folder.write("a.cpp", "void g(); int f() throw(int, char) { try { g(); } catch (long) { g(); } catch (...) {} return 1; }");
    folder.shell("clang++ -std=c++14 -O2 -shared -fPIC a.cpp -o app");
    let bytes = folder.read("app");
    mutate_all(
        &bytes[section(&bytes, ".gcc_except_table")],
        30_000,
        fuzzing::lsda,
    );
}

fn address_map() {
    let folder = with_app("");
    folder.shell("rbolt app -o out --shuffle 1");
    let bytes = folder.read("out");
    mutate_all(
        &bytes[section(&bytes, ".note.rbolt")],
        5000,
        fuzzing::address_map,
    );
}

fn profile() {
    for text in [
        "1 f 1c 1 g/1 0 3 900\n0 [unknown] 0 1 f 0 0 7\n",
        "no_lbr cycles\n1 f 22 57\n",
        "B 1a30 1b00 50 2\nF 1b00 1b2c 5\n",
    ] {
        mutate_all(text.as_bytes(), 3000, fuzzing::profile);
    }
}

/// Profiles that are well formed, but whose offsets and counts are wrong.
fn profile_of_a_program() {
    let folder = with_app("-Wl,-q,-znow");
    folder.shell("llvm-bolt app -instrument -instrumentation-file=data -o counting; ./counting");
    let mut sound = folder.read("data");
    sound.extend(
        format!(
            "1 main 0 1 thrower 0 0 {0}\n1 thrower 0 1 thrower 1 0 {0}\n",
            i64::MAX
        )
        .repeat(3)
        .bytes(),
    );
    let mut options = rbolt::Options::default();
    options.profiles.push(folder.path("data"));
    mutate_all(&sound, 500, |bytes| {
        folder.write("data", bytes);
        rbolt::optimize(&folder.path("app"), &folder.path("out"), &options).is_ok()
    });
}

/// The verifier reads files that anyone may have changed.
fn verifier() {
    let folder = with_app("-Wl,-q");
    folder.shell("rbolt app -o out --shuffle 1");
    let sound = folder.read("out");
    mutate(&sound, &regions(&sound), 1000, |bytes| {
        folder.write("out", bytes);
        rbolt::verify(&folder.path("app"), &folder.path("out")).is_ok()
    });
}
