//! The bodies of the fuzz targets in `targets/`, which the tests also run on seeded mutations. Each takes any bytes, says
//! whether they were accepted, and must not panic, hang or allocate by a size that they only claim.

use rbolt_profile::cpu::{detect_bytes, fdata, perf, pre_aggregated, yaml};

use rbolt::Options;
use rbolt::internals::{
    ARCHITECTURES, AddressMap, Cursor, Frames, Lsda, NewCallSite, NewLsda, RowWriter, write_frames,
};

/// Where the bytes are taken to be loaded, and where their copy goes.
const OLD_ADDRESS: u64 = 0x10_0000;
const NEW_ADDRESS: u64 = 0x20_0000;

/// The whole pipeline, on an ELF file.
pub fn elf(bytes: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    std::fs::write(&file, bytes).expect("room for it");
    let mut options = Options::default();
    options.shuffle = Some(0);
    rbolt::optimize(file.path(), file.path(), &options).is_ok()
}

/// Reads an `.eh_frame` section, writes its rows again, and moves it. The copy must describe the same code.
pub fn eh_frame(bytes: &[u8]) -> bool {
    let abi = &ARCHITECTURES[bytes.len() % ARCHITECTURES.len()]
        .abi()
        .frames;
    let Ok(frames) = Frames::parse_section(bytes, OLD_ADDRESS, abi) else {
        return false;
    };
    for fde in &frames.fdes {
        let (mut rows, mut ids) = (frames.new_rows(), Vec::new());
        frames.for_each_row(fde, |_, row| {
            ids.push(rows.intern(row));
            true
        });
        let mut writer = RowWriter::new(&rows);
        (0..)
            .zip(ids)
            .for_each(|(offset, id)| writer.set(offset, id));
        writer.finish();
    }
    let moved = write_frames(&frames, std::iter::empty(), NEW_ADDRESS)
        .and_then(|written| written.finish(OLD_ADDRESS));
    if let Some((copy, _)) = moved {
        let described = |frames: &Frames| {
            frames
                .fdes
                .iter()
                .map(|fde| (fde.start, fde.size, fde.lsda))
                .collect::<Vec<_>>()
        };
        let copy = Frames::parse_section(&copy, NEW_ADDRESS, abi).expect("the copy is sound");
        assert_eq!(described(&copy), described(&frames));
    }
    true
}

/// Reads an exception table, and writes it again. The copy must have the same call sites.
pub fn lsda(bytes: &[u8]) -> bool {
    let code = 0x1000..0x9000;
    let Some(lsda) = Lsda::parse(Cursor::new(bytes, OLD_ADDRESS), code.clone()) else {
        return false;
    };
    let offset = |address: u64| (address - code.start) as u32;
    let is_plausible = |pad: u64| (1..NEW_ADDRESS).contains(&pad);
    if lsda
        .call_sites
        .iter()
        .filter_map(|site| site.landing_pad)
        .all(is_plausible)
    {
        let call_sites = lsda.call_sites.iter().map(|site| NewCallSite {
            code: offset(site.code.start)..offset(site.code.end),
            landing_pad: site.landing_pad,
            action: site.action,
        });
        let table = NewLsda {
            start: code.start,
            call_sites: call_sites.collect(),
            actions: &lsda.actions,
        };
        let mut copy = Vec::new();
        if table.write(&mut copy, NEW_ADDRESS).is_some() {
            let sites = |lsda: &Lsda| {
                lsda.call_sites
                    .iter()
                    .map(|site| (site.code.clone(), site.landing_pad, site.action))
                    .collect::<Vec<_>>()
            };
            let copy =
                Lsda::parse(Cursor::new(&copy, NEW_ADDRESS), code).expect("the copy is sound");
            assert_eq!(sites(&copy), sites(&lsda));
        }
    }
    true
}

/// Reads the note that holds an address map.
pub fn address_map(bytes: &[u8]) -> bool {
    let Ok(map) = AddressMap::from_note(bytes) else {
        return false;
    };
    for function in &map.functions {
        function.copies_of(function.old_entry).for_each(drop);
    }
    true
}

/// Gives the bytes to every reader of CPU profiles.
pub fn profile(bytes: &[u8]) -> bool {
    let is_read = [
        fdata::parse(bytes).map(|mut data| data.normalize()).is_ok(),
        yaml::parse(bytes).map(|data| data.to_fdata()).is_ok(),
        pre_aggregated::parse(bytes).is_ok(),
        perf::parse(bytes).is_ok(),
    ];
    detect_bytes(bytes).is_ok() && is_read.contains(&true)
}
