//! Kinds of file that would break if they were rewritten.

use object::elf;

use super::{Binary, LE, RBOLT_NOTE};
use crate::base::error::{Error, Result};

const GO: &str = "it is a Go program, whose runtime keeps its own tables of code addresses; use Go's own profile-guided optimization";
const MANAGED: &str = "its language runtime (OCaml, Haskell or one with LLVM stack maps) finds data by code address, so its code can't move";
const BOLTED: &str = "llvm-bolt has already rewritten it; give the file as the linker wrote it";
const CHECKSUM: &str = "it checks a checksum of its own code (a FIPS build), which any change would fail; use a build without that check";

const MARKER_SECTIONS: &[(&str, &str)] = &[
    (
        RBOLT_NOTE,
        "rbolt has already rewritten it; give the original, which also takes profiles sampled from this file",
    ),
    (".bolt.org.text", BOLTED),
    (".note.bolt_info", BOLTED),
    (".gopclntab", GO),
    (".data.rel.ro.gopclntab", GO),
    (".go.buildinfo", GO),
    (".note.go.buildid", GO),
    (".llvm_stackmaps", MANAGED),
    (".note.fdo.integrity", CHECKSUM),
    (".rodata_hmac", CHECKSUM),
];

const MARKER_SYMBOLS: &[(&str, &str)] = &[
    ("caml_frametable", MANAGED),
    ("stg_ap_0_fast", MANAGED),
    ("BORINGSSL_bcm_text_start", CHECKSUM),
    ("BORINGSSL_integrity_test", CHECKSUM),
    ("FIPS_text_start", CHECKSUM),
    ("FIPS_incore_fingerprint", CHECKSUM),
    ("FINGERPRINT_premain", CHECKSUM),
    ("wolfCrypt_FIPS_first", CHECKSUM),
    ("SELF_TEST_post", CHECKSUM),
];

pub fn check_rewritable(binary: &Binary) -> Result<()> {
    if let Some((_, cause)) = MARKER_SECTIONS
        .iter()
        .find(|(name, _)| binary.section(name).is_some())
    {
        return Err(Error::unsupported(cause));
    }
    for symbol in binary.all_symbols().filter(|symbol| symbol.is_defined) {
        if let Some((_, cause)) = MARKER_SYMBOLS
            .iter()
            .find(|(marker, _)| symbol.is_named(marker))
        {
            return Err(Error::unsupported(cause));
        }
    }
    if is_openssl_fips_provider(binary) {
        return Err(Error::unsupported(CHECKSUM));
    }
    if !binary.sections.iter().any(|section| section.is_code()) {
        return Err(Error::unsupported(
            "it holds no code; if it is a separate debug file, give the program itself",
        ));
    }
    let flags = binary.tag(elf::DT_FLAGS).unwrap_or(0);
    if binary.tag(elf::DT_TEXTREL).is_some() || flags & elf::DF_TEXTREL.0 != 0 {
        return Err(Error::unsupported(
            "it has text relocations, by which the loader edits its code; compile all of it with -fPIC",
        ));
    }
    check_tables(binary)?;
    check_payload(binary)
}

/// The module is usually stripped, but always names the parameter that holds its checksum.
fn is_openssl_fips_provider(binary: &Binary) -> bool {
    let exports_provider = || {
        binary
            .dynamic_symbols()
            .iter()
            .any(|symbol| symbol.is_defined && symbol.name() == b"OSSL_provider_init")
    };
    let names_checksum = |data: &[u8]| {
        data.split(|&byte| byte == 0)
            .any(|text| text == b"module-mac")
    };
    exports_provider()
        && binary
            .section(".rodata")
            .is_some_and(|section| names_checksum(section.data))
}

/// rbolt reads sections and the loader reads segments, so the two must tell the same story.
fn check_tables(binary: &Binary) -> Result<()> {
    let loaded = binary.loaded_sections();
    if let Some(pair) = loaded
        .windows(2)
        .find(|pair| pair[0].addresses().end > pair[1].address)
    {
        return Err(Error::malformed(format!(
            "sections {} and {} overlap",
            pair[0].shown_name(),
            pair[1].shown_name()
        )));
    }
    for section in loaded {
        if binary.offset_of(section.address) != Some(section.offset)
            || binary.read(section.address, section.size).is_none()
        {
            return Err(Error::malformed(format!(
                "section {} is not where its segment says",
                section.shown_name()
            )));
        }
    }
    if binary
        .sections
        .iter()
        .map(|section| section.data.len() as u64)
        .sum::<u64>()
        > binary.data.len() as u64
    {
        return Err(Error::malformed("its sections overlap in the file"));
    }
    for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
        if binary.sections.iter().any(|section| section.kind == kind)
            && binary.symbol_table(kind).is_none()
        {
            return Err(Error::malformed("a symbol table can't be read"));
        }
    }
    const ANDROID_AND_CREL: [i64; 3] = [0x6000_000f, 0x6000_0011, 0x4000_0026];
    if binary
        .dynamic
        .iter()
        .any(|&(tag, _)| tag == elf::DT_REL || ANDROID_AND_CREL.contains(&tag.0))
    {
        return Err(Error::unsupported(
            "its dynamic relocations are neither RELA nor RELR; link it without packing them",
        ));
    }
    Ok(())
}

/// Self-extracting programs find their payload by offsets that a rewrite would change.
fn check_payload(binary: &Binary) -> Result<()> {
    let sections = binary
        .sections
        .iter()
        .filter(|section| !section.data.is_empty())
        .map(|section| section.offset + section.size);
    let segments = binary
        .segments
        .iter()
        .filter(|segment| segment.file_size != 0)
        .map(|segment| segment.offset + segment.file_size);
    let headers_end = binary.header.e_shoff.get(LE) + 64 * binary.sections.len() as u64;
    let end = sections.chain(segments).fold(headers_end, u64::max);
    let payload = &binary.data[end as usize..];
    if payload.iter().any(|&byte| byte != 0) {
        return Err(Error::unsupported(format!(
            "it has {} bytes of payload appended after its ELF content; optimize the program first, then append them",
            payload.len()
        )));
    }
    Ok(())
}
