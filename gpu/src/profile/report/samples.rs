//! PC samples, counted by instruction.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use anyhow::Result;
use rbolt_profile::rocm::{CodeObjectId, InstructionId, KernelId, Profile};
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub total: u64,
    /// The wave issued nothing. Only stochastic sampling knows this, and the next.
    pub stalled: u64,
    /// The wave was stalled for want of an instruction.
    pub no_instruction: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        self.stalled += other.stalled;
        self.no_instruction += other.no_instruction;
    }
}

/// An instruction, as reached from one kernel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub kernel: Option<KernelId>,
    /// A code object, and an ELF address in it.
    pub address: Option<(CodeObjectId, u64)>,
    pub instruction: Option<InstructionId>,
}

#[derive(Default, Serialize)]
pub struct Samples {
    #[serde(flatten)]
    pub all: Tally,
    /// Those that say whether the wave was stalled.
    pub stochastic: u64,
    pub stall_reasons: BTreeMap<&'static str, u64>,
    /// The most sampled first.
    pub instructions: Vec<SampledInstruction>,
    #[serde(skip)]
    pub sites: Vec<(Site, Tally)>,
}

#[derive(Serialize)]
pub struct SampledInstruction {
    pub kernel: Option<String>,
    pub address: Option<u64>,
    pub text: String,
    pub source: String,
    pub samples: Tally,
}

impl Samples {
    pub fn of(profile: &Profile) -> Result<Self> {
        let mut samples = Self::default();
        if profile.pc_sample_count() == 0 {
            return Ok(samples);
        }
        let kernels: FxHashMap<_, _> = (profile.dispatches.iter())
            .map(|dispatch| {
                (
                    (profile[dispatch.launch].process, dispatch.id),
                    profile[dispatch.launch].kernel,
                )
            })
            .collect();
        let mut sites: FxHashMap<Site, Tally> = FxHashMap::default();
        for sample in profile.pc_samples() {
            let sample = sample?;
            let stall = sample.wave.and_then(|wave| wave.stall());
            let tally = Tally {
                total: 1,
                stalled: stall.is_some().into(),
                no_instruction: sample
                    .wave
                    .is_some_and(|wave| wave.lacks_instruction())
                    .into(),
            };
            let site = Site {
                kernel: kernels.get(&(sample.process, sample.dispatch_id)).copied(),
                address: sample
                    .code_object
                    .map(|object| (object, profile[object].elf_address(sample.offset))),
                instruction: sample.instruction,
            };
            *sites.entry(site).or_default() += tally;
            samples.all += tally;
            samples.stochastic += u64::from(sample.wave.is_some());
            if let Some(reason) = stall {
                *samples.stall_reasons.entry(reason).or_default() += 1;
            }
        }
        samples.sites = sites.into_iter().collect();
        samples.sites.sort_by_key(|(site, _)| *site);
        samples.instructions = instructions(profile, &samples.sites);
        Ok(samples)
    }

    pub fn by_kernel(&self, profile: &Profile) -> Vec<Tally> {
        let mut tallies = vec![Tally::default(); profile.kernels.len()];
        for (site, tally) in &self.sites {
            if let Some(kernel) = site.kernel {
                tallies[kernel.index()] += *tally;
            }
        }
        tallies
    }
}

/// Joins the sites that are one instruction loaded on several agents, or in several processes.
fn instructions(profile: &Profile, sites: &[(Site, Tally)]) -> Vec<SampledInstruction> {
    let mut joined: BTreeMap<_, Tally> = BTreeMap::new();
    let mut names = FxHashMap::default();
    for kernel in sites.iter().filter_map(|(site, _)| site.kernel) {
        (names.entry(kernel)).or_insert_with(|| super::kernels::name_of(&profile[kernel]));
    }
    for (site, tally) in sites {
        let kernel = site.kernel.map(|kernel| &names[&kernel]);
        let text = site
            .instruction
            .map(|id| (&profile[id].text, &profile[id].comment));
        *joined
            .entry((kernel, site.address.map(|(_, address)| address), text))
            .or_default() += *tally;
    }
    let mut instructions: Vec<_> = (joined.into_iter())
        .map(|((kernel, address, text), samples)| SampledInstruction {
            kernel: kernel.cloned(),
            address,
            text: text.map(|(text, _)| text.clone()).unwrap_or_default(),
            source: text.map(|(_, source)| source.clone()).unwrap_or_default(),
            samples,
        })
        .collect();
    instructions.sort_by_key(|instruction| std::cmp::Reverse(instruction.samples.total));
    instructions
}
