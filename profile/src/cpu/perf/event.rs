//! An event's attributes, which say what its samples hold.

use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use super::snapshots::{REGISTER_MASK, STACK_SIZE, State};

const TYPE_HARDWARE: u32 = 0;
const TYPE_SOFTWARE: u32 = 1;
const CPU_CYCLES: u32 = 0;
const REFERENCE_CYCLES: u32 = 9;
const CPU_CLOCK: u32 = 0;
const TASK_CLOCK: u32 = 1;

// The fields of a sample.
const IP: u64 = 1 << 0;
const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const ADDRESS: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALL_CHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const PERIOD: u64 = 1 << 8;
const STREAM_ID: u64 = 1 << 9;
const RAW: u64 = 1 << 10;
const BRANCH_STACK: u64 = 1 << 11;
const REGISTERS: u64 = 1 << 12;
const STACK: u64 = 1 << 13;
const IDENTIFIER: u64 = 1 << 16;

/// Says of the field `REGISTERS` that it is of a 64-bit process.
const WIDE_REGISTERS: u64 = 2;

// The parts of its field `READ`: two times, and for each counter an id and a count of losses.
const READ_TIMES: u64 = 1 << 0 | 1 << 1;
const READ_PER_COUNTER: u64 = 1 << 2 | 1 << 4;
const READ_GROUP: u64 = 1 << 3;

const BRANCH_USER: u64 = 1 << 0;
const BRANCH_ANY: u64 = 1 << 3;
const BRANCH_CALL_STACK: u64 = 1 << 11;
/// All that choose a kind of branch: bits 3 to 6, and 10 to 13.
const BRANCH_KINDS: u64 = 0x3c78;
const BRANCH_HARDWARE_INDEX: u64 = 1 << 17;

const DISABLED: u64 = 1 << 0;
const INHERIT: u64 = 1 << 1;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
const MMAP: u64 = 1 << 8;
const COMM: u64 = 1 << 9;
const FREQUENCY: u64 = 1 << 10;
const ENABLE_ON_EXEC: u64 = 1 << 12;
const TASK: u64 = 1 << 13;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const EXCLUDE_GUEST: u64 = 1 << 20;
const MMAP2: u64 = 1 << 23;
const COMM_EXEC: u64 = 1 << 24;
const MMAP_BUILD_ID: u64 = 1 << 34;

/// `PERF_ATTR_SIZE_VER5`, which every kernel since 4.1 takes.
const SIZE: usize = 112;
/// The top of the stack changes too soon for the recorder to read it from the process.
const FORECAST_STACK_SIZE: u64 = 1024;
/// How often a busy processor wakes the recorder, so that the rest of memory is still much as it was.
const WAKE_UPS_A_SECOND: u64 = 500;
/// A source, a target and flags.
pub const BRANCH_SIZE: usize = 24;

/// What makes the kernel take a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// The cycle counter. Each sample has the processor's last taken branches.
    CyclesWithBranches,
    Timer,
}

/// The parts of `perf_event_attr` that rbolt uses.
#[derive(Clone, Copy, Debug)]
pub struct Attributes {
    kind: u32,
    config: u64,
    rate: u64,
    fields: u64,
    read_format: u64,
    flags: u64,
    branch_filter: u64,
    register_mask: u64,
    stack_size: u64,
}

pub struct Sample<'a> {
    pub address: Option<u64>,
    pub process: u32,
    pub time: Option<u64>,
    /// The latest first. Empty unless the stack has every taken branch.
    pub branches: &'a [[u8; BRANCH_SIZE]],
    /// `None` also where there is a branch stack, which says more.
    pub state: Option<State<'a>>,
    pub raw: &'a [u8],
}

impl Attributes {
    /// For sampling the user code of every program that the calling thread goes on to start,
    /// with their threads and children. `with_build_ids` takes Linux 5.12.
    pub fn for_children(trigger: Trigger, frequency: u64, with_build_ids: bool) -> Self {
        let (kind, config, stack, branch_filter) = match trigger {
            Trigger::CyclesWithBranches => {
                let filter = BRANCH_USER | BRANCH_ANY;
                (TYPE_HARDWARE, CPU_CYCLES, BRANCH_STACK, filter)
            }
            Trigger::Timer => (TYPE_SOFTWARE, CPU_CLOCK, 0, 0),
        };
        let when = DISABLED | INHERIT | ENABLE_ON_EXEC | FREQUENCY;
        let excluded = EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR | EXCLUDE_GUEST;
        let tracking = MMAP | MMAP2 | COMM | COMM_EXEC | TASK | SAMPLE_ID_ALL;
        Self {
            kind,
            config: config.into(),
            rate: frequency,
            fields: IP | TID | TIME | PERIOD | stack,
            read_format: 0,
            flags: when | excluded | tracking | if with_build_ids { MMAP_BUILD_ID } else { 0 },
            branch_filter,
            register_mask: 0,
            stack_size: 0,
        }
    }

    /// No `exec` switches the event on.
    pub fn without_start(self) -> Self {
        Self {
            flags: self.flags & !ENABLE_ON_EXEC,
            ..self
        }
    }

    /// Also asks for the general registers and the top of the stack.
    pub fn with_state(self) -> Self {
        Self {
            fields: self.fields | REGISTERS | STACK,
            register_mask: REGISTER_MASK,
            stack_size: FORECAST_STACK_SIZE,
            ..self
        }
    }

    /// Those of the file, in which a forecast takes the place of most of the stack.
    pub(super) fn as_stored(self) -> Self {
        match self.has(STACK) {
            true => Self {
                fields: self.fields | RAW,
                stack_size: STACK_SIZE as u64,
                ..self
            },
            false => self,
        }
    }

    /// The structure as the kernel takes it.
    pub fn to_words(&self) -> [u64; SIZE / 8] {
        let mut words = [0; SIZE / 8];
        words[..6].copy_from_slice(&[
            u64::from(self.kind) | (SIZE as u64) << 32,
            self.config,
            self.rate,
            self.fields,
            self.read_format,
            self.flags,
        ]);
        if self.has(STACK) {
            words[6] = self.rate.div_ceil(WAKE_UPS_A_SECOND);
        }
        words[9] = self.branch_filter;
        words[10] = self.register_mask;
        words[11] = self.stack_size;
        words
    }

    /// Reads the structure, of whatever size it says that it has.
    pub(super) fn take(bytes: &mut Bytes) -> Option<Self> {
        let size = (bytes.word(0)? >> 32).max(64);
        let own = Bytes(bytes.take(size)?);
        Some(Self {
            kind: own.word(0)? as u32,
            config: own.word(1)?,
            rate: own.word(2)?,
            fields: own.word(3)?,
            read_format: own.word(4)?,
            flags: own.word(5)?,
            branch_filter: own.word(9).unwrap_or(0),
            register_mask: own.word(10).unwrap_or(0),
            stack_size: own.word(11).unwrap_or(0),
        })
    }

    fn has(&self, field: u64) -> bool {
        self.fields & field != 0
    }

    fn count(&self, fields: u64) -> u64 {
        (self.fields & fields).count_ones().into()
    }

    /// Without the upper half of the config, which picks a kind of core.
    fn counter(&self) -> (u32, u32) {
        (self.kind, self.config as u32)
    }

    fn measures_time(&self) -> bool {
        matches!(
            self.counter(),
            (TYPE_HARDWARE, CPU_CYCLES | REFERENCE_CYCLES)
                | (TYPE_SOFTWARE, CPU_CLOCK | TASK_CLOCK)
        )
    }

    pub(super) fn has_stack(&self) -> bool {
        self.has(STACK)
    }

    pub(super) fn has_branch_stacks(&self) -> bool {
        self.has(BRANCH_STACK)
    }

    /// Whether its stacks leave branches out, so that nothing is known of the code between two.
    pub(super) fn filters_branches(&self) -> bool {
        let kinds = self.branch_filter & (BRANCH_ANY | BRANCH_CALL_STACK);
        // The stacks that perf makes from a hardware trace have every branch, and name no kind.
        self.has(BRANCH_STACK) && kinds != BRANCH_ANY && self.branch_filter & BRANCH_KINDS != 0
    }

    pub(super) fn sample<'a>(&self, mut body: Bytes<'a>) -> Option<Sample<'a>> {
        let mut optional = |field| match self.has(field) {
            true => body.u64().map(Some),
            false => Some(None),
        };
        optional(IDENTIFIER)?;
        let mut sample = Sample {
            address: optional(IP)?,
            process: optional(TID)?.unwrap_or(0) as u32,
            time: optional(TIME)?,
            branches: &[],
            state: None,
            raw: &[],
        };
        let has_state = self.has(REGISTERS) && self.register_mask & REGISTER_MASK == REGISTER_MASK;
        if !(self.has(BRANCH_STACK) || has_state) || self.filters_branches() {
            return Some(sample);
        }
        body.skip_words(self.count(ADDRESS | ID | STREAM_ID | CPU | PERIOD))?;
        if self.has(READ) {
            let words = |parts: u64| u64::from((self.read_format & parts).count_ones());
            let counters = match self.read_format & READ_GROUP {
                0 => 1,
                _ => body.u64()?,
            };
            body.skip_words(words(READ_TIMES))?;
            body.skip_words(counters.checked_mul(1 + words(READ_PER_COUNTER))?)?;
        }
        if self.has(CALL_CHAIN) {
            let depth = body.u64()?;
            body.skip_words(depth)?;
        }
        if self.has(RAW) {
            let size = body.u32()?;
            sample.raw = body.take(size.into())?;
        }
        if !self.has(BRANCH_STACK) {
            sample.state = self.state(body);
            return Some(sample);
        }
        let count = body.u64()?;
        body.skip_words((self.branch_filter & BRANCH_HARDWARE_INDEX != 0).into())?;
        let stack = body.take(count.checked_mul(BRANCH_SIZE as u64)?)?;
        sample.branches = stack.as_chunks().0;
        Some(sample)
    }

    fn state<'a>(&self, mut body: Bytes<'a>) -> Option<State<'a>> {
        body.u64().filter(|&kind| kind == WIDE_REGISTERS)?;
        let registers = Bytes(body.take(8 * u64::from(self.register_mask.count_ones()))?);
        // The room for the stack comes first, and then how much of it the kernel could fill.
        let mut stack = || {
            let room = body.u64().filter(|_| self.has(STACK))?;
            Bytes(body.take(room)?).take(body.u64()?)
        };
        Some(State {
            mask: self.register_mask,
            registers,
            stack: stack().unwrap_or_default(),
        })
    }
}

/// The events of a recording.
#[derive(Clone, Default)]
pub struct Events {
    pub all: Vec<Attributes>,
    by_id: FxHashMap<u64, usize>,
    /// The first counter that measures time. The plain samples of others, such as cache misses,
    /// would distort its picture.
    clock: Option<(u32, u32)>,
}

impl Events {
    pub fn add(&mut self, attributes: Attributes, mut ids: Bytes) {
        while let Some(id) = ids.u64() {
            self.by_id.insert(id, self.all.len());
        }
        if attributes.measures_time() {
            self.clock.get_or_insert(attributes.counter());
        }
        self.all.push(attributes);
    }

    /// perf puts the id at the same place in the records of all events. `find` gets the first event.
    fn identify(&self, find: impl Fn(&Attributes) -> Option<u64>) -> Option<&Attributes> {
        let first = self.all.first()?;
        let id = (self.all.len() > 1).then(|| find(first)).flatten();
        Some(match id.and_then(|id| self.by_id.get(&id)) {
            Some(&index) => &self.all[index],
            None => first,
        })
    }

    /// `None` if the record is too short for its event.
    pub fn sample<'a>(&self, body: Bytes<'a>) -> Option<Sample<'a>> {
        let event = self.identify(|first| match first.has(IDENTIFIER) {
            true => body.word(0),
            false => (body.word(first.count(IP | TID | TIME | ADDRESS))).filter(|_| first.has(ID)),
        })?;
        let mut sample = event.sample(body)?;
        if self.clock.is_some_and(|clock| clock != event.counter()) {
            sample.address = None;
        }
        sample.time = sample.time.filter(|_| event.flags & SAMPLE_ID_ALL != 0);
        Some(sample)
    }

    /// The time at the end of a record that is not a sample.
    pub fn time_of(&self, body: Bytes) -> Option<u64> {
        let event = self.identify(|first| match first.has(IDENTIFIER) {
            true => body.word_from_end(0),
            false => (body.word_from_end(first.count(STREAM_ID | CPU))).filter(|_| first.has(ID)),
        })?;
        let has_time = event.has(TIME) && event.flags & SAMPLE_ID_ALL != 0;
        (body.word_from_end(event.count(ID | STREAM_ID | CPU | IDENTIFIER))).filter(|_| has_time)
    }
}
