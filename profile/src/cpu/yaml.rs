//! BOLT's YAML profile: counts by function and block number.
//!
//! The numbers belong to BOLT's own control-flow graph, and its hashes are over LLVM's opcodes. But
//! the low 16 bits of a block's hash are the block's offset, which is enough to place the counts.

use std::io::BufRead;
use std::path::Path;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::fdata::{Branch, Fdata, Location, Sample};
use super::{Error, Problem, lines};

const VERSION: u32 = 1;
const OFFSET_RANGE: u64 = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Yaml {
    pub header: Header,
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Header {
    #[serde(rename = "profile-version")]
    pub version: u32,
    /// In hex, or `<unknown>`.
    #[serde(rename = "binary-build-id", default)]
    pub build_id: Option<String>,
    /// Of `lbr`, `sample` and `memevent`.
    #[serde(rename = "profile-flags", default)]
    pub flags: Vec<String>,
    /// Whether blocks are numbered depth first, as they are by default, or by address.
    #[serde(rename = "dfs-order", default)]
    pub is_depth_first: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Function {
    /// As in fdata, but perhaps followed by the number of its aliases: `walk/1(*2)`.
    pub name: String,
    #[serde(rename = "fid")]
    pub id: u32,
    #[serde(rename = "exec", default)]
    pub count: u64,
    #[serde(default)]
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Block {
    #[serde(rename = "bid")]
    pub id: u32,
    #[serde(default)]
    pub hash: u64,
    /// In a profile of plain samples.
    #[serde(rename = "events", default)]
    pub samples: u64,
    #[serde(default)]
    pub calls: Vec<Call>,
    #[serde(rename = "succ", default)]
    pub successors: Vec<Successor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Call {
    /// Within the block.
    #[serde(rename = "off")]
    pub offset: u32,
    /// A function's id, or 0 if it is unknown.
    #[serde(rename = "fid")]
    pub callee: u32,
    /// Which of the callee's entries; 0 is its start.
    #[serde(rename = "disc", default)]
    pub entry: u32,
    #[serde(rename = "cnt")]
    pub count: u64,
    #[serde(rename = "mis", default)]
    pub mispredictions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Successor {
    #[serde(rename = "bid")]
    pub block: u32,
    #[serde(rename = "cnt")]
    pub count: u64,
    #[serde(rename = "mis", default)]
    pub mispredictions: u64,
}

/// A block with edges to blocks that the profile doesn't list, whose places are therefore unknown. A profile that was
/// translated from an optimized binary omits those that make no call and have no successor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenBlock {
    /// Its function's name, as in fdata.
    pub symbol: String,
    pub offset: u64,
    /// The offsets of its listed successors.
    pub known: Vec<u64>,
    /// The other edges, in the order of their targets' addresses if there are several.
    pub omitted: Vec<Successor>,
}

pub fn read(path: &Path) -> Result<Yaml, Error> {
    lines::parse_file(path, parse)
}

pub fn parse(mut input: impl BufRead) -> Result<Yaml, Problem> {
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    // The default limits suit settings files. Those on aliases stay, as only they can multiply.
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
        },
    };
    let yaml: Yaml = serde_saphyr::from_slice_with_options(&bytes, options)
        .map_err(|error| Problem::Content(format!("not a valid YAML profile: {error}")))?;
    let version = yaml.header.version;
    if version != VERSION {
        return Err(Problem::Content(format!(
            "the YAML profile has version {version}, and rbolt reads version {VERSION}"
        )));
    }
    for function in &yaml.functions {
        if let Some(block) = (function.blocks.iter()).find(|block| block.id > 0 && block.hash == 0)
        {
            return Err(Problem::Content(format!(
                "block {} of {} has no hash, so its place is unknown; use a profile in fdata form",
                block.id,
                lines::quoted(function.name.as_bytes())
            )));
        }
    }
    Ok(yaml)
}

impl Function {
    fn symbol(&self) -> &str {
        let is_alias_count =
            |rest: &str| (rest.strip_suffix(')')).is_some_and(|count| count.parse::<u32>().is_ok());
        match self.name.rsplit_once("(*") {
            Some((symbol, rest)) if is_alias_count(rest) => symbol,
            _ => &self.name,
        }
    }

    /// The offset of each block, by its id.
    fn offsets(&self, is_in_address_order: bool) -> FxHashMap<u32, u64> {
        let mut hashes: Vec<_> = (self.blocks.iter())
            .map(|block| (block.id, block.hash))
            .collect();
        hashes.sort_unstable();
        let mut previous = 0;
        let offset = |(id, hash): (u32, u64)| {
            let ahead = hash.wrapping_sub(previous) % OFFSET_RANGE;
            // In a function of over 64 KiB the offsets wrap round; a small step back is no wrap.
            previous = match is_in_address_order && ahead < OFFSET_RANGE * 3 / 4 {
                true => previous + ahead,
                false => previous - previous % OFFSET_RANGE + hash % OFFSET_RANGE,
            };
            (id, previous)
        };
        hashes.into_iter().map(offset).collect()
    }
}

impl Yaml {
    /// What [`Yaml::to_fdata`] has to leave out, as only the program's code can tell where it leads.
    pub fn open_blocks(&self) -> Vec<OpenBlock> {
        let is_in_address_order = self.header.is_depth_first == Some(false);
        let mut open = Vec::new();
        for function in &self.functions {
            let offsets = function.offsets(is_in_address_order);
            for block in &function.blocks {
                let place = |edge: &Successor| offsets.get(&edge.block).copied();
                let mut omitted = block.successors.clone();
                omitted.retain(|edge| place(edge).is_none());
                omitted.sort_by_key(|edge| edge.block);
                if omitted.len() == 1 || (omitted.len() > 1 && is_in_address_order) {
                    open.push(OpenBlock {
                        symbol: function.symbol().to_owned(),
                        offset: offsets[&block.id],
                        known: block.successors.iter().filter_map(place).collect(),
                        omitted,
                    });
                }
            }
        }
        open
    }

    /// The same counts by symbol and offset. A jump's source, and a sample, is the start of its
    /// block. What the recorded calls don't explain of a function's count comes from outside.
    pub fn to_fdata(&self) -> Fdata {
        let mut data = Fdata::default();
        let names: FxHashMap<u32, u32> = self.functions.iter().map(|f| f.id).zip(0..).collect();
        let is_sampled = self.header.flags.iter().any(|flag| flag == "sample");
        let mut called = vec![0u64; self.functions.len()];
        let start = |name| Location { name, offset: 0 };
        let mut add_branch = |from, to, count, mispredictions| {
            data.branches
                .extend((count > 0 && !is_sampled).then_some(Branch {
                    from,
                    to,
                    mispredictions,
                    count,
                }));
        };
        for (name, function) in (0..).map(Some).zip(&self.functions) {
            data.names.push(function.symbol().into());
            let offsets = function.offsets(self.header.is_depth_first == Some(false));
            let locate = |id: u32, within: u32| {
                let offset = offsets.get(&id)? + u64::from(within);
                Some(Location { name, offset })
            };
            for block in &function.blocks {
                let Some(at) = locate(block.id, 0) else {
                    continue;
                };
                let count = block.samples;
                (data.samples).extend((is_sampled && count > 0).then_some(Sample { at, count }));
                for edge in &block.successors {
                    if let Some(to) = locate(edge.block, 0) {
                        add_branch(at, to, edge.count, edge.mispredictions);
                    }
                }
                for call in &block.calls {
                    let callee = names.get(&call.callee).copied();
                    let callee = callee.filter(|_| call.callee != 0 && call.entry == 0);
                    let site = locate(block.id, call.offset).unwrap_or(at);
                    add_branch(site, start(callee), call.count, call.mispredictions);
                    if let Some(sum) = callee.map(|callee| &mut called[callee as usize]) {
                        *sum = sum.saturating_add(call.count);
                    }
                }
            }
        }
        for ((name, function), called) in (0..).zip(&self.functions).zip(called) {
            let count = function.count.saturating_sub(called);
            add_branch(start(None), start(Some(name)), count, 0);
        }
        data.normalize();
        data
    }
}
