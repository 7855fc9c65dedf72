//! How much of the workload each member does, from a survey, from counts, or from the user's profiles.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::site::{Member, Purpose, Site};
use crate::arch;
use crate::counts::{Sources, Subject, subjects};
use crate::driver::training::Training;
use crate::elf::MappedFile;
use crate::measure::opened::Opened;
use crate::report::application::Basis;

/// Files are taken, hottest first, until they cover this much of the members' work.
const WANTED_SHARE: f64 = 0.99;
/// With fewer samples in the members, counts rank them better.
const RANKING_SAMPLES: f64 = 200.0;
/// A workload with more processor time than this for its wall time runs several threads at once.
const PARALLEL: f64 = 1.1;
/// A recording holds no more of a build id.
const RECORDED_ID_SIZE: usize = 20;

#[derive(Clone)]
pub struct Shares {
    pub basis: Basis,
    /// Samples or counts, by member.
    pub members: Vec<f64>,
    /// In the same unit, for the files that are no members.
    pub elsewhere: Vec<(PathBuf, f64)>,
}

impl Shares {
    pub fn zero(basis: Basis, members: usize) -> Self {
        Self {
            basis,
            members: vec![0.0; members],
            elsewhere: Vec::new(),
        }
    }

    /// Those of `candidates` that are worth the work, hottest first.
    pub fn hottest(&self, mut candidates: Vec<usize>) -> Vec<usize> {
        candidates.sort_by(|&a, &b| self.members[b].total_cmp(&self.members[a]));
        let mut wanted = WANTED_SHARE * candidates.iter().map(|&it| self.members[it]).sum::<f64>();
        candidates.retain(|&member| {
            let is_needed = wanted > 0.0;
            wanted -= self.members[member];
            is_needed
        });
        candidates
    }
}

/// What a run of the unchanged application shows.
pub struct Survey {
    pub samples: Shares,
    /// The members that were opened, in their places or else at their sources.
    pub used: Vec<usize>,
    /// Of those, the ones that no sampled process mapped. They may have run unsampled.
    pub unseen: Vec<usize>,
    /// Those that were used at their sources, and not in their places.
    pub bypassed: Vec<usize>,
    pub is_parallel: bool,
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    let metadata = path.metadata().ok().filter(|_| path.is_absolute())?;
    Some((metadata.dev(), metadata.ino()))
}

impl Survey {
    pub fn take(site: &mut dyn Site, training: &Training) -> Result<Self> {
        let subject = site.set_up(Purpose::Training, &[])?;
        let count = site.members().len();
        let places = (0..count).map(|member| site.place(member));
        let files = Vec::from_iter(places.chain(site.members().iter().map(|it| it.source.clone())));
        // Where a place is its source, the place counts.
        let indexes = FxHashMap::from_iter(
            (0..2 * count)
                .rev()
                .filter_map(|it| Some((inode(&files[it])?, it))),
        );
        let opened = Opened::watch(&files);
        let run = training.run(
            &subject,
            true,
            if subject.is_dir() {
                "{} was a plain copy of the folder, to be used as in {}/bin/app"
            } else {
                "no file had been changed yet"
            },
        )?;
        let opened = opened.finish();

        let (mut sampled, mut elsewhere) = (vec![None; 2 * count], Vec::new());
        for (path, samples) in &run.samples {
            match inode(path).and_then(|it| indexes.get(&it)) {
                Some(&index) => *sampled[index].get_or_insert(0.0) += *samples as f64,
                None => elsewhere.push((path.clone(), *samples as f64)),
            }
        }
        let is_in_place =
            |member: usize| sampled[member].is_some() || opened[member] != Some(false);
        // Others on the machine may open the sources too, so that counts only if there is nothing better to go by.
        let has_samples = sampled.iter().any(Option::is_some);
        let is_at_source = |member: usize| {
            sampled[count + member].is_some()
                || (opened[count + member] == Some(true) && !is_in_place(member) && !has_samples)
        };
        let used = Vec::from_iter((0..count).filter(|&it| is_in_place(it) || is_at_source(it)));
        let of_member = |member: usize| {
            [member, count + member]
                .into_iter()
                .filter_map(|it| sampled[it])
        };
        Ok(Self {
            samples: Shares {
                basis: Basis::Time,
                members: (0..count)
                    .map(|it| of_member(it).fold(0.0, |a, b| a + b))
                    .collect(),
                elsewhere,
            },
            unseen: used
                .iter()
                .copied()
                .filter(|&it| of_member(it).next().is_none())
                .collect(),
            bypassed: (0..count).filter(|&it| is_at_source(it)).collect(),
            used,
            is_parallel: run.user_time.as_secs_f64() > PARALLEL * run.wall_time.as_secs_f64(),
        })
    }

    /// Whether its samples tell the members apart.
    pub fn can_rank(&self) -> bool {
        self.samples.members.iter().sum::<f64>() >= RANKING_SAMPLES
    }
}

/// How many branches and calls the counter files in a folder hold.
pub fn counted_in(folder: &Path) -> f64 {
    let all = subjects(&Sources::of(&[folder.to_owned()], &[])).unwrap_or_default();
    all.iter().fold(0.0, |sum, it| sum + it.weight as f64)
}

/// With, for each member, the profiles that are of it. Each is matched by its identity, or failing that by its name.
pub fn from_profiles(members: &[Member], sources: &Sources) -> Result<(Shares, Vec<Vec<PathBuf>>)> {
    let cut = |id: &[u8]| -> [u8; RECORDED_ID_SIZE] {
        std::array::from_fn(|it| id.get(it).copied().unwrap_or(0))
    };
    let identity = |member: &Member| {
        let file = MappedFile::open(&member.source).ok()?;
        Some(cut(&arch::parse(&file.bytes).ok()?.identity()))
    };
    let identities: Vec<_> = members.par_iter().map(identity).collect();
    let all = subjects(sources)?;
    let is_sampled = all.iter().all(|it| it.is_sampled);
    let mut shares = Shares::zero(
        if is_sampled {
            Basis::Time
        } else {
            Basis::Branches
        },
        members.len(),
    );
    let mut profiles = vec![Vec::new(); members.len()];
    for subject in all {
        let own = subject.identity.as_deref().map(cut);
        let mut matches =
            Vec::from_iter((0..members.len()).filter(|&it| own.is_some() && identities[it] == own));
        // A recording, whose paths are absolute, fits only its own build.
        if matches.is_empty() && (own.is_none() || subject.path.is_relative()) {
            let is_namesake = |it: &Member| {
                [&it.name, &it.source]
                    .iter()
                    .any(|it| it.file_name() == subject.path.file_name())
            };
            matches.extend((0..members.len()).filter(|&it| is_namesake(&members[it])));
        }
        let weight = subject.weight_beside(is_sampled);
        let Subject { path, profile, .. } = subject;
        for &member in &matches {
            shares.members[member] += weight / matches.len() as f64;
            if !profiles[member].contains(&profile) {
                profiles[member].push(profile.clone());
            }
        }
        match shares.elsewhere.iter_mut().find(|it| it.0 == path) {
            _ if !matches.is_empty() => {}
            Some((_, sum)) => *sum += weight,
            None => shares.elsewhere.push((path, weight)),
        }
    }
    Ok((shares, profiles))
}
