//! What a profile says at a glance: the hot functions, the hot libraries, and how far it can be trusted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::fit::Fit;
use super::records::{Profile, sample_weight};
use super::sampled::object_weight;
use super::shape::ShapeIndex;
use super::sources::{ProfileFile, Sources, read_all};
use crate::base::error::Result;
use crate::counts::select;
use crate::ir::origin::ProfileFacts;
use crate::lift::with_input;

#[derive(Default)]
pub struct Overview {
    /// Weights by name.
    pub functions: BTreeMap<String, f64>,
    /// Samples by file.
    pub modules: BTreeMap<PathBuf, u64>,
    /// Executions of branches and calls.
    pub transfers: u64,
    pub samples: u64,
    pub phases: usize,
    /// Known only with the program.
    pub fit: Option<Fit>,
    pub facts: Option<ProfileFacts>,
    pub warnings: Vec<String>,
}

impl Overview {
    pub fn read(profiles: &[PathBuf], copies: &[PathBuf], binary: Option<&Path>) -> Result<Self> {
        let mut overview = Self::default();
        let Some(binary) = binary else {
            let mut warnings = Vec::new();
            for path in profiles {
                read_all(path, None, &mut warnings, |source, _| {
                    overview.add_source(source);
                    Ok(())
                })?;
            }
            return Ok(Self {
                warnings,
                ..overview
            });
        };
        with_input(binary, |input| {
            let loaded = super::load(&Sources::of(profiles, copies), input)?;
            overview.add_totals(&loaded.profile);
            for (path, samples) in loaded.elsewhere.iter().cloned().chain(
                loaded
                    .own_samples
                    .map(|samples| (binary.to_owned(), samples)),
            ) {
                *overview.modules.entry(path).or_default() += samples;
            }
            let selection = select::executed(input, loaded, profiles, &[])?;
            let moved = selection
                .cfgs
                .iter()
                .map(|cfg| cfg.function)
                .zip(selection.weights.iter().copied());
            for (function, weight) in moved.chain(
                selection
                    .left_alone
                    .iter()
                    .map(|left| (left.function, left.weight)),
            ) {
                overview.add_function(input.names.name(function).as_bytes(), weight);
            }
            overview.facts = Some(selection.facts);
            (overview.fit, overview.warnings) = (Some(selection.fit), selection.warnings);
            Ok(())
        })?;
        Ok(overview)
    }

    fn add_function(&mut self, name: &[u8], weight: u64) {
        // BOLT's names for local symbols go on after a slash.
        let symbol = name.split(|&byte| byte == b'/').next().unwrap_or_default();
        if weight != 0 {
            *self
                .functions
                .entry(String::from_utf8_lossy(symbol).into_owned())
                .or_default() += weight as f64;
        }
    }

    fn add_totals(&mut self, profile: &Profile) {
        self.phases += profile.phases.len();
        self.transfers = profile
            .jumps
            .iter()
            .chain(&profile.calls)
            .map(|transfer| transfer.count)
            .fold(self.transfers, u64::saturating_add);
        self.samples = profile
            .samples
            .iter()
            .map(|&(_, count)| count)
            .fold(self.samples, u64::saturating_add);
    }

    fn add_source(&mut self, source: ProfileFile) {
        let mut add_counts =
            |counts: &rbolt_profile::cpu::counts::Counts| match counts.branches.is_empty() {
                true => self.samples = self.samples.saturating_add(object_weight(counts)),
                false => {
                    self.transfers = counts
                        .branches
                        .iter()
                        .map(|branch| branch.count)
                        .fold(self.transfers, u64::saturating_add)
                }
            };
        match source {
            ProfileFile::PreAggregated(objects) => {
                objects.iter().for_each(|object| add_counts(&object.counts))
            }
            ProfileFile::Recording(recording) => {
                recording
                    .objects
                    .iter()
                    .for_each(|object| add_counts(&object.counts));
                for object in recording
                    .objects
                    .into_iter()
                    .filter(|object| !object.counts.is_empty())
                {
                    *self.modules.entry(object.path).or_default() += object_weight(&object.counts);
                }
            }
            ProfileFile::Fdata(data, _) => {
                let mut weights = vec![0u64; data.names.len()];
                let branches = data
                    .branches
                    .iter()
                    .map(|branch| (branch.from.name.or(branch.to.name), branch.count));
                for (name, weight) in branches.chain(
                    data.samples
                        .iter()
                        .map(|sample| (sample.at.name, sample_weight(sample.count))),
                ) {
                    name.into_iter().for_each(|name| {
                        weights[name as usize] = weights[name as usize].saturating_add(weight)
                    });
                }
                data.names
                    .iter()
                    .zip(weights)
                    .for_each(|(name, weight)| self.add_function(name, weight));
                self.transfers = data
                    .branches
                    .iter()
                    .map(|branch| branch.count)
                    .fold(self.transfers, u64::saturating_add);
                self.samples = data
                    .samples
                    .iter()
                    .map(|sample| sample.count)
                    .fold(self.samples, u64::saturating_add);
            }
            ProfileFile::Native(native) => {
                let (index, profile) = (ShapeIndex::new(&native.shapes), &native.profile);
                let mut weights = vec![0u64; native.shapes.len()];
                let transfers = profile.jumps.iter().chain(&profile.calls).map(|transfer| {
                    (
                        index
                            .find(transfer.from)
                            .or_else(|| index.find(transfer.to)),
                        transfer.count,
                    )
                });
                for (place, weight) in transfers.chain(
                    profile
                        .samples
                        .iter()
                        .map(|&(address, count)| (index.find(address), sample_weight(count))),
                ) {
                    place.into_iter().for_each(|(function, _)| {
                        weights[function] = weights[function].saturating_add(weight)
                    });
                }
                for (shape, weight) in native.shapes.iter().zip(weights) {
                    self.add_function(
                        &if shape.name.is_empty() {
                            format!("fn_{:x}", shape.entry()).into_bytes()
                        } else {
                            shape.name.clone()
                        },
                        weight,
                    );
                }
                self.add_totals(profile);
            }
        }
    }
}
