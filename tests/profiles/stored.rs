//! Files that earlier releases wrote, which every later one must read. Never make them anew: add to them.
//!
//! They are of `exact.s`, built with [`FLAGS`] and run once. Their layout is in `docs/formats.md`.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use xxhash_rust::xxh3::xxh3_64;

use crate::common::{Folder, stderr};
use crate::{converted, exact, explicit};

const FLAGS: &str = "-static -Wl,-Ttext=0x401000,--build-id=0x0123456789abcdef";
const PROFILE: &[u8] = include_bytes!("stored/1.profile");
const PLAN: &[u8] = include_bytes!("stored/1.plan");
const NOTE: &[u8] = include_bytes!("stored/1.note");
const HEADER_SIZE: usize = 24;

fn counters() -> Vec<u8> {
    zstd::decode_all(&include_bytes!("stored/1.counts.zst")[..]).unwrap()
}

fn write_counts(folder: &Folder, plan: &[u8], counters: &[u8]) {
    std::fs::create_dir_all(folder.path("counts")).unwrap();
    folder.write("counts/app.1.plan", plan);
    folder.write("counts/app.1.0000.counts", counters);
}

#[test]
fn version_1_is_read_for_its_own_build_and_for_another() {
    let folder = Folder::new();
    folder.write("profile", PROFILE);
    write_counts(&folder, PLAN, &counters());
    for flags in [FLAGS, "-static-pie"] {
        let expected = exact(&folder, flags);
        for profile in ["profile", "counts"] {
            assert_eq!(explicit(converted(&folder, profile, "app")), expected);
        }
    }
    assert!(rbolt::internals::AddressMap::from_note(NOTE).is_ok());
}

#[test]
fn version_2_of_the_counter_file_is_read_unless_it_is_cut() {
    let folder = Folder::new();
    let expected = exact(&folder, FLAGS);
    let plan = include_bytes!("stored/2.plan");
    let counters = zstd::decode_all(&include_bytes!("stored/2.counts.zst")[..]).unwrap();
    write_counts(&folder, plan, &counters);
    assert_eq!(explicit(converted(&folder, "counts", "app")), expected);
    write_counts(&folder, plan, &counters[..counters.len() / 2]);
    folder.assert_refuses("rbolt profile show counts", "truncated");
}

#[test]
fn version_2_of_the_plan_is_read() {
    let folder = Folder::new();
    let expected = exact(&folder, FLAGS);
    let counters = zstd::decode_all(&include_bytes!("stored/machine.counts.zst")[..]).unwrap();
    write_counts(&folder, include_bytes!("stored/machine.plan"), &counters);
    assert_eq!(explicit(converted(&folder, "counts", "app")), expected);
}

/// These are of a shuffled `switches.c`, with blocks in old bodies.
#[test]
fn versions_2_and_3_of_the_address_map_are_read() {
    for note in [
        &include_bytes!("stored/2.note")[..],
        include_bytes!("stored/3.note"),
    ] {
        let map = rbolt::internals::AddressMap::from_note(note).unwrap();
        assert!(map.functions.iter().any(|it| !it.tables.is_empty()));
        assert!(map.functions.iter().any(|it| !it.trampolines.is_empty()));
    }
}

#[test]
fn versions_2_to_4_of_the_profile_are_read() {
    let folder = Folder::new();
    let expected = exact(&folder, FLAGS);
    for profile in [
        &include_bytes!("stored/2.profile")[..],
        include_bytes!("stored/3.profile"),
        include_bytes!("stored/4.profile"),
    ] {
        folder.write("profile", profile);
        assert_eq!(explicit(converted(&folder, "profile", "app")), expected);
    }
}

/// These are of a program for AArch64 that has enough counters to make snapshots.
#[test]
fn snapshots_and_version_5_of_the_profile_are_read() {
    let folder = Folder::new();
    let counters = zstd::decode_all(&include_bytes!("stored/4.counts.zst")[..]).unwrap();
    write_counts(&folder, include_bytes!("stored/snapshots.plan"), &counters);
    folder.write("profile", include_bytes!("stored/5.profile"));
    for profile in ["counts", "profile"] {
        let shown = folder.shell(&format!("rbolt profile show {profile}"));
        assert!(shown.contains("108,884 branches and calls"), "{shown}");
        assert!(shown.contains(" 2 phases "), "{shown}");
    }
}

#[test]
fn later_versions_and_damage_are_named() {
    let folder = Folder::new();
    let changed =
        |bytes: &[u8], at: usize| [&bytes[..at], &[bytes[at] ^ 0x40], &bytes[at + 1..]].concat();
    for (at, cause) in [(8, "from a later rbolt"), (30, "damaged")] {
        folder.write("profile", changed(PROFILE, at));
        folder.assert_refuses("rbolt profile show profile", cause);
        write_counts(&folder, &changed(PLAN, at), &counters());
        folder.assert_refuses("rbolt profile show counts", cause);
    }
}

fn take_number(bytes: &mut &[u8]) -> usize {
    let size = bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
    let digits = bytes.split_off(..size).unwrap().iter().rev();
    digits.fold(0, |number, digit| number << 7 | usize::from(digit & 0x7f))
}

/// Stores every chunk of the lists that start at `start` uncompressed, so that a mutation reaches the records.
fn unpacked(bytes: &[u8], start: usize) -> Vec<u8> {
    let (mut out, mut rest) = (bytes[..start].to_vec(), &bytes[start..]);
    while !rest.is_empty() {
        let chunks = take_number(&mut rest);
        out.push(chunks as u8);
        for _ in 0..chunks {
            let (plain_size, size) = (take_number(&mut rest), take_number(&mut rest));
            let plain = match rest.split_off(..size).unwrap() {
                stored if plain_size == 0 => stored.to_vec(),
                packed => zstd::decode_all(packed).unwrap(),
            };
            out.extend([0, plain.len() as u8 | 0x80, (plain.len() >> 7) as u8]);
            out.extend(plain);
        }
    }
    out
}

#[test]
fn mutations_with_sound_checksums_never_panic() {
    let folder = Folder::new();
    exact(&folder, "-static-pie");
    folder.shell("mv app other");
    exact(&folder, FLAGS);
    let profile = unpacked(&PROFILE[..PROFILE.len() - 8], 12 + 9);
    let mut lists = &PLAN[HEADER_SIZE + 9..];
    (0..3).for_each(|_| _ = take_number(&mut lists));
    let (plan, counters) = (unpacked(PLAN, PLAN.len() - lists.len()), counters());
    let used: Vec<_> = (HEADER_SIZE..counters.len())
        .filter(|&at| counters[at] != 0)
        .collect();

    let rounds = std::env::var("RBOLT_MUTATIONS").map_or(240, |rounds| rounds.parse().unwrap());
    let mut accepted = 0;
    for seed in 0..rounds {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut profile, mut plan, mut counters) =
            (profile.clone(), plan.clone(), counters.clone());
        for _ in 0..random.random_range(1..4) {
            let value = [0, 1, 0x7f, 0xff, random.random()][random.random_range(0..5)];
            let mut change =
                |bytes: &mut [u8], start| bytes[random.random_range(start..bytes.len())] = value;
            match seed % 3 {
                0 => change(&mut profile, 12),
                1 => change(&mut plan, HEADER_SIZE),
                _ => counters[used[random.random_range(0..used.len())] & !7..][..8].fill(value),
            }
        }
        profile.extend(xxh3_64(&profile).to_le_bytes());
        let id = xxh3_64(&plan[HEADER_SIZE..]).to_le_bytes();
        plan[16..HEADER_SIZE].copy_from_slice(&id);
        counters[16..HEADER_SIZE].copy_from_slice(&id);
        folder.write("profile", profile);
        write_counts(&folder, &plan, &counters);
        let data = if seed % 3 == 0 { "profile" } else { "counts" };
        let program = if seed % 2 == 0 { "app" } else { "other" };
        let output = folder.rbolt(&[program, "-o", "out", "--data", data, "--threads", "1"]);
        let said = stderr(&output);
        let is_refused = output.status.code() == Some(1) && said.contains(data);
        assert!(output.status.success() || is_refused, "seed {seed}: {said}");
        accepted += u64::from(output.status.success());
    }
    assert!(
        accepted > rounds / 3,
        "only {accepted} reached the optimizer"
    );
}
