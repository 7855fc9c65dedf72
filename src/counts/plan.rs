//! The plan of an instrumented program: what each of its counters counts. The program writes it beside its counter
//! files, so that a folder of them can be read without the program. `docs/formats.md` describes both.

use object::elf::Machine;
use rbolt_passes::flow;
use rbolt_passes::flow::counters::solve;
use xxhash_rust::xxh3::xxh3_64;

use super::native::FIRST_MACHINE;
use super::shape::Shape;
use crate::arch::Sharing;
use crate::base::bytes::{Append, Cursor};
use crate::base::chunks;
use crate::elf::Binary;
use crate::ir::counter_file;
use crate::ir::counter_file::snapshots::Snapshots;

pub const FOLDER_VARIABLE: &str = "RBOLT_PROFILE_DIR";
pub const PLAN_EXTENSION: &str = "plan";

const MAGIC: &[u8; 8] = b"RBOLTCNT";
const FIRST_VERSION: u32 = 1;
/// From this version on, a counter file holds several sets of counters, and a plan names its architecture.
const WITH_SETS: u32 = 2;
const WITH_MACHINE: u32 = 2;
/// Here a set may hold counts though no thread has marked it as taken.
const WITH_STRIPES: u32 = 3;
/// This has one set, and snapshots after it.
const WITH_SNAPSHOTS: u32 = 4;
pub const COUNTER_KIND: u32 = 0;
const PLAN_KIND: u32 = 1;
const BASELINE_KIND: u32 = 2;

pub struct Plan {
    pub identity: Vec<u8>,
    pub machine: Machine,
    /// The table of indirect transfers holds offsets from here.
    pub image_start: u64,
    pub table_bits: u32,
    pub counter_count: u64,
    /// Those that [`Plan::read_functions`] has read.
    pub functions: Vec<FunctionPlan>,
}

pub struct FunctionPlan {
    pub shape: Shape,
    /// By block: whether control may leave it, or come back to it, other than by its edges.
    pub is_open: Vec<bool>,
    /// By block: whether it ends in an indirect jump.
    pub ends_in_jump: Vec<bool>,
    pub edges: Vec<PlannedEdge>,
    /// The edge that each counter counts.
    pub probes: Vec<u32>,
    pub first_counter: u64,
    pub calls: Vec<PlannedCall>,
    /// Where indirect jumps land in the instrumented code, ascending, and in which block.
    pub landings: Vec<(u64, u32)>,
}

/// A function's plan on its way to the file, in a tenth of the memory.
pub struct PackedFunction {
    /// All but the landings, which have yet to get their addresses.
    record: Vec<u8>,
    landings: Vec<(u64, u32)>,
    counter_count: u64,
    pub first_counter: u64,
    /// Not stored.
    pub expected_transfers: u64,
}

#[derive(Clone, Copy)]
pub struct PlannedEdge {
    pub block: u32,
    pub link: Link,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// Every run of a block that has ways in besides its edges.
    Entered,
    /// The block returns or jumps indirectly.
    Ends,
    To(u32),
    /// To this address in other code.
    Leaves(u64),
}

pub struct PlannedCall {
    pub block: u32,
    pub site: u64,
    pub callee: u64,
}

/// What both kinds of file start with.
pub struct Header {
    pub version: u32,
    pub kind: u32,
    pub plan_id: u64,
}

fn header(version: u32, kind: u32, plan_id: u64) -> Vec<u8> {
    let mut bytes = MAGIC.to_vec();
    bytes.put_u32(version);
    bytes.put_u32(kind);
    bytes.put_u64(plan_id);
    bytes
}

pub fn counter_header(plan_id: u64, sharing: Sharing, has_snapshots: bool) -> Vec<u8> {
    let version = match sharing {
        Sharing::Atomic if has_snapshots => WITH_SNAPSHOTS,
        Sharing::Atomic => FIRST_VERSION,
        Sharing::PerThread => WITH_SETS,
        Sharing::Striped => WITH_STRIPES,
    };
    header(version, COUNTER_KIND, plan_id)
}

pub fn baseline_header(plan_id: u64) -> Vec<u8> {
    header(FIRST_VERSION, BASELINE_KIND, plan_id)
}

impl Header {
    pub fn is_known(&self) -> bool {
        (FIRST_VERSION..=WITH_SNAPSHOTS).contains(&self.version)
    }

    pub fn has_sets(&self) -> bool {
        matches!(self.version, WITH_SETS | WITH_STRIPES)
    }

    pub fn has_stripes(&self) -> bool {
        self.version == WITH_STRIPES
    }

    pub fn has_snapshots(&self) -> bool {
        self.version == WITH_SNAPSHOTS
    }

    pub fn read(bytes: &[u8]) -> Option<Self> {
        let mut cursor = Cursor::new(bytes.strip_prefix(MAGIC)?, 0);
        Some(Self {
            version: cursor.u32()?,
            kind: cursor.u32()?,
            plan_id: cursor.u64()?,
        })
    }
}

impl PlannedEdge {
    /// The graph in which flow is conserved: open blocks are part of the outside, as is the way into entered ones.
    pub fn flow_graph(edges: &[Self], is_open: &[bool]) -> Vec<flow::Edge> {
        let mut is_entered = vec![false; is_open.len()];
        edges
            .iter()
            .filter(|edge| edge.link == Link::Entered)
            .for_each(|edge| is_entered[edge.block as usize] = true);
        let node = |block: u32| Some(block).filter(|&block| !is_open[block as usize]);
        let convert = |edge: &Self| {
            let (from, to) = match edge.link {
                Link::Entered => (None, node(edge.block)),
                Link::To(to) if !is_entered[to as usize] => (node(edge.block), node(to)),
                _ => (node(edge.block), None),
            };
            flow::Edge {
                from,
                to,
                odds: 1.0,
            }
        };
        edges.iter().map(convert).collect()
    }
}

impl Plan {
    /// Numbers the counters.
    pub fn new(binary: &Binary, table_bits: u32, functions: &mut [PackedFunction]) -> Self {
        let mut counter_count = 0;
        for function in functions {
            function.first_counter = counter_count;
            counter_count += function.counter_count;
        }
        Self {
            identity: binary.identity(),
            machine: binary.abi.machine,
            image_start: binary.image().start,
            table_bits,
            counter_count,
            functions: Vec::new(),
        }
    }

    /// Where a counter is in a counter file.
    pub fn counter_offset(&self, counter: u64) -> u64 {
        counter_file::TABLE
            + counter_file::SLOT_SIZE * ((1 << self.table_bits) + counter_file::SPILL)
            + 8 * counter
    }

    /// The size of one set of counters.
    pub fn file_size(&self) -> u64 {
        self.counter_offset(self.counter_count)
    }

    /// How far apart the sets are, in a file that has several.
    pub fn set_size(&self) -> u64 {
        self.file_size()
            .next_multiple_of(counter_file::SET_ALIGNMENT)
    }

    /// Where they are, in a file that has them.
    pub fn snapshots(&self) -> Snapshots {
        Snapshots {
            counters: self.counter_offset(0),
            count: self.counter_count,
        }
    }

    /// The plan's id, which is a hash of it, and its file.
    pub fn encode(&self, functions: &[PackedFunction]) -> (u64, Vec<u8>) {
        let mut body = header(WITH_MACHINE, PLAN_KIND, 0);
        let start = body.len();
        body.put_counted_bytes(&self.identity);
        body.extend(self.machine.0.to_le_bytes());
        [self.image_start, self.table_bits.into(), self.counter_count]
            .into_iter()
            .for_each(|number| body.put_uleb(number));
        body.extend(chunks::pack(functions, |out, function| {
            function.encode(out)
        }));
        let id = xxh3_64(&body[start..]);
        body[..start].copy_from_slice(&header(WITH_MACHINE, PLAN_KIND, id));
        (id, body)
    }

    /// Reads all but the functions, and gives the place where they start. `None` unless it is the whole plan `id`.
    pub fn open(bytes: &[u8], id: u64) -> Option<(Self, Cursor<'_>)> {
        let mut cursor = Cursor::new(
            bytes
                .get(counter_file::HEADER_SIZE as usize..)
                .filter(|body| xxh3_64(body) == id)?,
            0,
        );
        let identity = cursor.counted_bytes()?.to_vec();
        let machine = match Header::read(bytes)?.version {
            FIRST_VERSION => FIRST_MACHINE,
            _ => Machine(cursor.u16()?),
        };
        let image_start = cursor.address_number()?;
        let (table_bits, counter_count) = (
            cursor.uleb32().filter(|&bits| bits < 32)?,
            cursor.address_number()?,
        );
        Some((
            Self {
                identity,
                machine,
                image_start,
                table_bits,
                counter_count,
                functions: Vec::new(),
            },
            cursor,
        ))
    }

    /// Reads the functions that ran.
    pub fn read_functions(&mut self, mut cursor: Cursor, counters: &[u64]) -> Option<()> {
        self.functions = chunks::unpack(&mut cursor, |cursor| {
            let (first, count, record) = (
                cursor.address_number()?,
                cursor.uleb32()?,
                cursor.counted_bytes()?,
            );
            match counters
                .get(first as usize..)?
                .get(..count as usize)?
                .iter()
                .any(|&value| value != 0)
            {
                true => FunctionPlan::decode(&mut Cursor::new(record, 0), first)
                    .filter(|function| function.probes.len() == count as usize)
                    .map(Some),
                false => Some(None),
            }
        })?;
        Some(())
    }
}

impl PackedFunction {
    /// Turns the landings from offsets into addresses.
    pub fn locate(&mut self, new_entry: u64) {
        (self.landings.iter_mut()).for_each(|(place, _)| *place += new_entry);
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let mut landings = Vec::new();
        landings.put_uleb(self.landings.len() as u64);
        for &(address, block) in &self.landings {
            landings.put_uleb(address);
            landings.put_uleb(block.into());
        }
        out.put_uleb(self.first_counter);
        out.put_uleb(self.counter_count);
        out.put_uleb((self.record.len() + landings.len()) as u64);
        out.extend(&self.record);
        out.extend(landings);
    }
}

impl FunctionPlan {
    /// By edge, given its `counters` from the first on.
    pub fn edge_counts(&self, counters: &[u64]) -> Vec<u64> {
        let values = Vec::from_iter(self.probes.iter().copied().zip(counters.iter().copied()));
        let graph = PlannedEdge::flow_graph(&self.edges, &self.is_open);
        let counts = solve(self.shape.blocks.len(), &graph, &values).counts;
        counts.into_iter().map(|it| it.unwrap_or(0)).collect()
    }

    /// How often each block ran.
    pub fn runs(&self, edge_counts: &[u64]) -> Vec<u64> {
        let counted = || self.edges.iter().zip(edge_counts);
        let mut runs = vec![0u64; self.shape.blocks.len()];
        for (edge, &count) in counted() {
            if let Link::To(to) = edge.link {
                runs[to as usize] = runs[to as usize].saturating_add(count);
            }
        }
        for (edge, &count) in counted().filter(|(edge, _)| edge.link == Link::Entered) {
            runs[edge.block as usize] = count;
        }
        runs
    }

    pub fn pack(self, expected_transfers: u64) -> PackedFunction {
        let mut record = Vec::with_capacity(self.shape.name.len() + 32 * self.shape.blocks.len());
        self.encode_all_but_landings(&mut record);
        PackedFunction {
            // A copy has no slack.
            record: record.clone(),
            landings: self.landings,
            counter_count: self.probes.len() as u64,
            first_counter: self.first_counter,
            expected_transfers,
        }
    }

    fn encode_all_but_landings(&self, out: &mut Vec<u8>) {
        self.shape.encode(out);
        out.extend(
            self.is_open
                .iter()
                .zip(&self.ends_in_jump)
                .map(|(&is_open, &jumps)| u8::from(is_open) | u8::from(jumps) << 1),
        );
        out.put_uleb(self.edges.len() as u64);
        let (mut previous, mut probes) = (0, self.probes.iter().peekable());
        for (index, edge) in (0..).zip(&self.edges) {
            out.put_uleb((edge.block - std::mem::replace(&mut previous, edge.block)).into());
            let probed = if probes.next_if_eq(&&index).is_some() {
                4
            } else {
                0
            };
            match edge.link {
                Link::Entered => out.push(probed),
                Link::Ends => out.push(probed | 1),
                Link::To(to) => {
                    out.push(probed | 2);
                    out.put_sleb(i64::from(to) - i64::from(edge.block));
                }
                Link::Leaves(address) => {
                    out.push(probed | 3);
                    out.put_uleb(address);
                }
            }
        }
        out.put_uleb(self.calls.len() as u64);
        let mut previous = 0;
        for call in &self.calls {
            out.put_uleb((call.block - std::mem::replace(&mut previous, call.block)).into());
            out.put_uleb(call.site - self.shape.blocks[call.block as usize].code.start);
            out.put_uleb(call.callee);
        }
    }

    fn decode(cursor: &mut Cursor, first_counter: u64) -> Option<Self> {
        let shape = Shape::decode(cursor)?;
        let count = shape.blocks.len();
        let block_after = |previous: u32, distance: i64| {
            u32::try_from(i64::from(previous).checked_add(distance)?)
                .ok()
                .filter(|&block| (block as usize) < count)
        };
        let (is_open, ends_in_jump) = cursor
            .take(count as u64)?
            .iter()
            .map(|&bits| (bits & 1 != 0, bits & 2 != 0))
            .unzip();
        let (mut block, mut index, mut probes) = (0, 0, Vec::new());
        let edges = cursor.list(|cursor| {
            block = block_after(block, cursor.uleb32()?.into())?;
            let kind = cursor.u8()?;
            probes.extend((kind & 4 != 0).then_some(index));
            index += 1;
            let link = match kind & 3 {
                0 => Link::Entered,
                1 => Link::Ends,
                2 => Link::To(block_after(block, cursor.sleb()?)?),
                _ => Link::Leaves(cursor.uleb()?),
            };
            Some(PlannedEdge { block, link })
        })?;
        let mut block = 0;
        let calls = cursor.list(|cursor| {
            block = block_after(block, cursor.uleb32()?.into())?;
            Some(PlannedCall {
                block,
                site: shape.blocks[block as usize].code.start + u64::from(cursor.uleb32()?),
                callee: cursor.uleb()?,
            })
        })?;
        let landings = cursor
            .list(|cursor| Some((cursor.uleb()?, block_after(0, cursor.uleb32()?.into())?)))?;
        Some(Self {
            shape,
            is_open,
            ends_in_jump,
            edges,
            probes,
            first_counter,
            calls,
            landings,
        })
    }
}
