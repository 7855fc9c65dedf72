//! Counter values and samples: the records that are too many to keep in memory.

use super::sorted::Sorted;
use super::{
    CodeObjectId, CounterId, DispatchId, InstructionId, Problem, ProcessId, Profile, SeriesId,
};

/// The names of [`WaveState::instruction_type`], without AMD's prefix.
#[rustfmt::skip]
pub const INSTRUCTION_TYPES: [&str; 17] = [
    "NONE", "VALU", "MATRIX", "SCALAR", "TEX", "LDS", "LDS_DIRECT", "FLAT", "EXPORT", "MESSAGE",
    "BARRIER", "BRANCH_NOT_TAKEN", "BRANCH_TAKEN", "JUMP", "OTHER", "NO_INST", "DUAL_VALU",
];
/// The names of [`WaveState::stall_reason`], without AMD's prefix.
#[rustfmt::skip]
pub const STALL_REASONS: [&str; 10] = [
    "NONE", "NO_INSTRUCTION_AVAILABLE", "ALU_DEPENDENCY", "WAITCNT", "INTERNAL_INSTRUCTION",
    "BARRIER_WAIT", "ARBITER_NOT_WIN", "ARBITER_WIN_EX_STALL", "OTHER_WAIT", "SLEEP_WAIT",
];
pub(super) const INSTRUCTION_TYPE_PREFIX: &str = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_";
pub(super) const STALL_REASON_PREFIX: &str =
    "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_";

/// One counter's values in one dispatch.
pub struct CounterValues {
    pub dispatch: DispatchId,
    pub counter: CounterId,
    /// One for each hardware instance. Where the kernel was replayed, each has been divided by
    /// the number of passes, so that the sum is the mean of the passes.
    pub values: Vec<f64>,
}

impl CounterValues {
    pub fn sum(&self) -> f64 {
        self.values.iter().sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpmValue {
    pub process: ProcessId,
    /// On the GPU's own clock, so not comparable with dispatch times.
    pub timestamp: u64,
    /// `None` where the whole device was sampled.
    pub dispatch: Option<DispatchId>,
    pub series: SeriesId,
    pub value: f64,
}

impl SpmValue {
    /// AMD's decoder delivers a sample that it could not read as all ones.
    pub fn is_valid(&self) -> bool {
        self.value.is_finite() && self.value != u64::MAX as f64
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PcSample {
    pub process: ProcessId,
    pub timestamp: u64,
    /// The [`Dispatch::id`](super::Dispatch::id), which may be in another file, or in none.
    pub dispatch_id: u64,
    pub correlation: u64,
    pub execution_mask: u64,
    /// `None` in CSV, and for code that the profiler didn't see loaded.
    pub code_object: Option<CodeObjectId>,
    pub offset: u64,
    pub instruction: Option<InstructionId>,
    /// Only stochastic sampling gives this.
    pub wave: Option<WaveState>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WaveState {
    pub issued: bool,
    pub instruction_type: u8,
    pub stall_reason: u8,
    pub wave_count: u32,
}

impl WaveState {
    /// Stands for a name that is newer than the lists above.
    const UNKNOWN: u8 = u8::MAX;

    /// Why the wave did not issue an instruction. An issued sample's reason means nothing.
    pub fn stall(&self) -> Option<&'static str> {
        (!self.issued).then(|| name(&STALL_REASONS, self.stall_reason))
    }

    /// The wave had no instruction to run: it was waiting for the instruction cache.
    pub fn lacks_instruction(&self) -> bool {
        self.stall() == Some("NO_INSTRUCTION_AVAILABLE")
    }

    pub(super) fn from_names(issued: bool, kind: &str, reason: &str, wave_count: u32) -> Self {
        let number = |names: &[&str], prefix: &str, text: &str| {
            let has_prefix =
                (text.get(..prefix.len())).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
            let text = if has_prefix {
                &text[prefix.len()..]
            } else {
                text
            };
            let position = names
                .iter()
                .position(|name| name.eq_ignore_ascii_case(text));
            position.map_or_else(
                || text.parse().unwrap_or(Self::UNKNOWN),
                |found| found as u8,
            )
        };
        Self {
            issued,
            instruction_type: number(&INSTRUCTION_TYPES, INSTRUCTION_TYPE_PREFIX, kind),
            stall_reason: number(&STALL_REASONS, STALL_REASON_PREFIX, reason),
            wave_count,
        }
    }
}

pub(super) fn name(names: &[&'static str], number: u8) -> &'static str {
    names.get(usize::from(number)).unwrap_or(&"UNKNOWN")
}

#[derive(Default)]
pub(super) struct Measurements {
    counters: Sorted<3>,
    spm: Sorted<4>,
    samples: Sorted<8>,
}

fn pair(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn halves(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

/// Packs an optional index, with 0 for none.
fn pack(index: Option<u32>) -> u32 {
    index.map_or(0, |index| index + 1)
}

impl Measurements {
    pub fn add_counter(
        &mut self,
        dispatch: DispatchId,
        counter: CounterId,
        replay_pass: u64,
        value: f64,
    ) -> Result<(), Problem> {
        let record = [pair(dispatch.0, counter.0), replay_pass, value.to_bits()];
        self.counters.push(record).map_err(Problem::TemporaryFile)
    }

    pub fn add_spm(&mut self, value: SpmValue) -> Result<(), Problem> {
        let record = [
            value.process.0.into(),
            value.timestamp,
            pair(pack(value.dispatch.map(|id| id.0)), value.series.0),
            value.value.to_bits(),
        ];
        self.spm.push(record).map_err(Problem::TemporaryFile)
    }

    pub fn add_sample(&mut self, sample: PcSample) -> Result<(), Problem> {
        let wave = sample.wave.map_or(0, |wave| {
            let state = [
                1,
                wave.issued.into(),
                wave.instruction_type,
                wave.stall_reason,
            ];
            pair(u32::from_le_bytes(state), wave.wave_count)
        });
        let record = [
            sample.process.0.into(),
            sample.timestamp,
            sample.dispatch_id,
            sample.correlation,
            sample.execution_mask,
            sample.offset,
            pair(
                pack(sample.code_object.map(|id| id.0)),
                pack(sample.instruction.map(|id| id.0)),
            ),
            wave,
        ];
        self.samples.push(record).map_err(Problem::TemporaryFile)
    }

    pub fn finish(&mut self) {
        self.counters.finish();
        self.spm.finish();
        self.samples.finish();
    }
}

impl Profile {
    pub fn counter_value_count(&self) -> u64 {
        self.measurements.counters.len()
    }

    pub fn spm_value_count(&self) -> u64 {
        self.measurements.spm.len()
    }

    pub fn pc_sample_count(&self) -> u64 {
        self.measurements.samples.len()
    }

    /// In order of dispatch, then counter.
    pub fn counter_values(&self) -> impl Iterator<Item = Result<CounterValues, Problem>> {
        let mut records = self.measurements.counters.iter().peekable();
        std::iter::from_fn(move || {
            let [key, mut last_pass, first] = match records.next()? {
                Ok(record) => record,
                Err(error) => return Some(Err(Problem::TemporaryFile(error))),
            };
            let mut values = vec![f64::from_bits(first)];
            let mut passes = 1.0;
            while let Some(Ok([_, pass, value])) =
                records.next_if(|next| next.as_ref().is_ok_and(|next| next[0] == key))
            {
                passes += f64::from(pass != last_pass);
                last_pass = pass;
                values.push(f64::from_bits(value));
            }
            values.iter_mut().for_each(|value| *value /= passes);
            let (dispatch, counter) = halves(key);
            Some(Ok(CounterValues {
                dispatch: DispatchId(dispatch),
                counter: CounterId(counter),
                values,
            }))
        })
    }

    /// In order of process, then time.
    pub fn spm_values(&self) -> impl Iterator<Item = Result<SpmValue, Problem>> {
        self.measurements.spm.iter().map(|record| {
            let [process, timestamp, ids, value] = record.map_err(Problem::TemporaryFile)?;
            let (dispatch, series) = halves(ids);
            Ok(SpmValue {
                process: ProcessId(process as u32),
                timestamp,
                dispatch: dispatch.checked_sub(1).map(DispatchId),
                series: SeriesId(series),
                value: f64::from_bits(value),
            })
        })
    }

    /// In order of process, then time.
    pub fn pc_samples(&self) -> impl Iterator<Item = Result<PcSample, Problem>> {
        self.measurements.samples.iter().map(|record| {
            let [
                process,
                timestamp,
                dispatch_id,
                correlation,
                execution_mask,
                offset,
                ids,
                wave,
            ] = record.map_err(Problem::TemporaryFile)?;
            let (code_object, instruction) = halves(ids);
            let (state, wave_count) = halves(wave);
            let [present, issued, instruction_type, stall_reason] = state.to_le_bytes();
            Ok(PcSample {
                process: ProcessId(process as u32),
                timestamp,
                dispatch_id,
                correlation,
                execution_mask,
                code_object: code_object.checked_sub(1).map(CodeObjectId),
                offset,
                instruction: instruction.checked_sub(1).map(InstructionId),
                wave: (present != 0).then_some(WaveState {
                    issued: issued != 0,
                    instruction_type,
                    stall_reason,
                    wave_count,
                }),
            })
        })
    }
}
