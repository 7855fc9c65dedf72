//! rbolt's own profile format, which `docs/formats.md` describes.

use object::elf::Machine;

use super::phases::Phase;
use super::records::{Profile, Transfer};
use super::shape::Shape;
use crate::base::bytes::{Append, Cursor};
use crate::base::chunks;
use crate::base::error::{Error, Result};
use crate::elf::Binary;

const MAGIC: &[u8; 8] = b"RBOLTPRF";
const VERSION: u32 = 5;
/// That of the files from before formats named one.
pub const FIRST_MACHINE: Machine = object::elf::EM_X86_64;

/// A profile that stands alone: it needs no symbols to apply to its own build, and can be matched to another.
#[derive(Debug, PartialEq)]
pub struct Native {
    /// The [identity](crate::elf::Binary::identity) of the build that was profiled.
    pub identity: Vec<u8>,
    pub machine: Machine,
    /// The functions that ran, by address.
    pub shapes: Vec<Shape>,
    pub profile: Profile,
}

pub fn later_version(version: u32) -> Error {
    Error::profile(format!(
        "it has format version {version}, from a later rbolt; use that one"
    ))
}

/// For a profile that was made on `theirs`.
pub fn other_architecture(theirs: &str, binary: &Binary) -> Error {
    Error::profile(format!(
        "it is a profile of a program for {theirs}, and this one is for {}; profile this build",
        binary.abi.name
    ))
}

fn pack_transfers(transfers: &[Transfer]) -> Vec<u8> {
    chunks::pack(transfers, |out, transfer| {
        out.put_uleb(transfer.from);
        out.put_sleb(transfer.to.wrapping_sub(transfer.from) as i64);
        out.put_uleb(transfer.count);
    })
}

impl Native {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.put_u32(VERSION);
        out.put_counted_bytes(&self.identity);
        out.extend(self.machine.0.to_le_bytes());
        out.extend(chunks::pack(&self.shapes, |out, shape| shape.encode(out)));
        out.extend(pack_transfers(&self.profile.jumps));
        out.extend(pack_transfers(&self.profile.calls));
        out.extend(chunks::pack(
            &self.profile.samples,
            |out, &(address, count)| {
                out.put_uleb(address);
                out.put_uleb(count);
            },
        ));
        out.extend(chunks::pack(
            &self.profile.unmatched_blocks,
            |out, &address| out.put_uleb(address),
        ));
        out.extend(pack_transfers(&self.profile.observed_branches));
        out.push(self.profile.is_carried_over.into());
        out.extend(chunks::pack(&self.profile.phases, |out, it| it.encode(out)));
        out.put_u64(xxhash_rust::xxh3::xxh3_64(&out));
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let damaged = || Error::profile("the profile is truncated or damaged");
        let mut cursor = Cursor::new(bytes.strip_prefix(MAGIC).ok_or_else(damaged)?, 0);
        let version = cursor.u32().ok_or_else(damaged)?;
        if !(1..=VERSION).contains(&version) {
            return Err(later_version(version));
        }
        let is_whole = bytes.split_last_chunk().is_some_and(|(content, &hash)| {
            xxhash_rust::xxh3::xxh3_64(content) == u64::from_le_bytes(hash)
        });
        is_whole
            .then(|| Self::decode_content(&mut cursor, version))
            .flatten()
            .ok_or_else(damaged)
    }

    fn decode_content(cursor: &mut Cursor, version: u32) -> Option<Self> {
        let identity = cursor.counted_bytes()?.to_vec();
        let machine = match version {
            ..4 => FIRST_MACHINE,
            _ => Machine(cursor.u16()?),
        };
        let shapes = chunks::unpack(cursor, |cursor| Shape::decode(cursor).map(Some))?;
        let transfer = |cursor: &mut Cursor| {
            let from = cursor.address_number()?;
            Some(Some(Transfer {
                from,
                to: from.wrapping_add_signed(cursor.sleb()?),
                count: cursor.uleb()?,
            }))
        };
        let profile = Profile {
            jumps: chunks::unpack(cursor, transfer)?,
            calls: chunks::unpack(cursor, transfer)?,
            samples: chunks::unpack(cursor, |cursor| {
                Some(Some((cursor.address_number()?, cursor.uleb()?)))
            })?,
            unmatched_blocks: chunks::unpack(cursor, |cursor| cursor.address_number().map(Some))?,
            observed_branches: match version {
                1 => Vec::new(),
                _ => chunks::unpack(cursor, transfer)?,
            },
            mispredictions: Vec::new(),
            is_carried_over: version >= 3 && cursor.u8()? != 0,
            phases: match version {
                ..5 => Vec::new(),
                _ => chunks::unpack(cursor, |cursor| Phase::decode(cursor).map(Some))?,
            },
        };
        Some(Self {
            identity,
            machine,
            shapes,
            profile,
        })
    }
}
