//! The programs and libraries that profiles are of, and how much of the work each did.

use std::path::{Path, PathBuf};

use rbolt_profile::cpu::perf;

use super::records::sample_weight;
use super::sampled::object_weight;
use super::sources::{ProfileFile, Sources, read_all};
use crate::arch;
use crate::base::error::Result;
use crate::elf::{MappedFile, RBOLT_NOTE};
use crate::ir::address_map::AddressMap;

pub struct Subject {
    /// The file or folder, of those that the user named, that has its counts.
    pub profile: PathBuf,
    /// Where it ran, or else its name, or else its profile's name without the ending.
    pub path: PathBuf,
    /// That of the original, if the profile says. A recording's may be cut or padded.
    pub identity: Option<Vec<u8>>,
    pub weight: u64,
    /// Whether that is a number of samples.
    pub is_sampled: bool,
}

impl Subject {
    /// In samples if all `are_sampled`, and else in branches.
    pub fn weight_beside(&self, are_sampled: bool) -> f64 {
        match self.is_sampled && !are_sampled {
            true => sample_weight(self.weight) as f64,
            false => self.weight as f64,
        }
    }
}

/// The identity of the file from which rbolt made `path`, if that is the sampled one.
fn original_of(object: &perf::Object, path: &Path) -> Option<Vec<u8>> {
    let file = MappedFile::open(path).ok()?;
    let binary = arch::parse(&file.bytes).ok()?;
    let (_, identity) = AddressMap::makers(binary.section(RBOLT_NOTE)?)?;
    (object.has_build_id(&binary.identity()) != Some(false)).then(|| identity.to_vec())
}

pub fn subjects(sources: &Sources) -> Result<Vec<Subject>> {
    let mut all = Vec::new();
    for profile in sources.paths {
        let stem = PathBuf::from(profile.file_stem().unwrap_or_default());
        let mut add = |path, identity, weight, is_sampled| {
            let profile = profile.clone();
            all.push(Subject {
                profile,
                path,
                identity,
                weight,
                is_sampled,
            });
        };
        read_all(
            profile,
            sources.leniency.most_samples,
            &mut Vec::new(),
            |file, name| {
                match file {
                    ProfileFile::Native(native) => {
                        let facts = native.profile.facts();
                        let (weight, is_sampled) = (native.profile.weight(), facts.samples != 0);
                        let weight = if is_sampled { facts.samples } else { weight };
                        add(
                            name.unwrap_or(stem.clone()),
                            Some(native.identity),
                            weight,
                            is_sampled,
                        );
                    }
                    ProfileFile::Recording(recording) => {
                        for object in recording.objects.iter().filter(|it| !it.counts.is_empty()) {
                            let copies =
                                sources.copies.iter().filter(|_| object.build_id.is_some());
                            let mut places = copies.chain([&object.path]);
                            let original = places.find_map(|path| original_of(object, path));
                            let own = (object.build_id.clone())
                                .filter(|_| !sources.leniency.ignores_build_id);
                            add(
                                object.path.clone(),
                                original.or(own),
                                object_weight(&object.counts),
                                true,
                            );
                        }
                    }
                    ProfileFile::Fdata(data, _) => {
                        let counts = (data.branches.iter().map(|it| it.count))
                            .chain(data.samples.iter().map(|it| it.count));
                        add(
                            stem.clone(),
                            None,
                            counts.fold(0, u64::saturating_add),
                            data.branches.is_empty(),
                        );
                    }
                    ProfileFile::PreAggregated(objects) => {
                        let weights = objects.iter().map(|it| object_weight(&it.counts));
                        add(
                            stem.clone(),
                            None,
                            weights.fold(0, u64::saturating_add),
                            true,
                        );
                    }
                }
                Ok(())
            },
        )?;
    }
    Ok(all)
}
