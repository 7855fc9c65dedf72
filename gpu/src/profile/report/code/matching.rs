//! Finds the profile's kernels, and its samples' addresses, in the code objects given.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::LazyLock;

use rbolt_profile::rocm::{AgentId, CodeObjectId, FileUri, KernelId, Profile};
use regex::Regex;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::code::amdgpu::{CodeObject, Function};
use crate::profile::report::page::short_name;
use crate::profile::report::samples::Site;
use rbolt_common::text::demangle;

pub struct Loaded<'a> {
    /// The files that hold it, which all have the same content.
    pub paths: &'a [&'a Path],
    pub object: CodeObject<'a>,
}

/// A function's position among the loaded objects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FunctionId {
    pub object: usize,
    pub function: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MatchedBy {
    Uri,
    Name,
}

type Index = FxHashMap<String, Vec<FunctionId>>;

pub struct Matcher<'a> {
    profile: &'a Profile,
    loaded: &'a [Loaded<'a>],
    /// For each of the profile's code objects, the loaded one that its URI or snapshot names.
    by_uri: Vec<Option<usize>>,
    agents: FxHashMap<KernelId, AgentId>,
    by_symbol: Index,
    /// Slow to build, and needed only for CSV.
    by_source_name: OnceCell<Index>,
    matches: FxHashMap<KernelId, Option<(FunctionId, MatchedBy)>>,
}

/// Demanglers differ in spacing, in writing `3u` or `(unsigned int)3`, in the comma before an empty
/// parameter pack, and in the return type of a lambda's enclosing function.
fn comparable(name: &str) -> String {
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:\([\w: ]+\))?(-?\b\d+)[uUlL]*\b").expect("the expression is valid")
    });
    let name = name
        .trim_end_matches(" [clone .kd]")
        .trim_end_matches(".kd");
    let name = LITERAL
        .replace_all(&demangle(name), "$1")
        .replace("void ", "");
    name.replace(' ', "").replace(",>", ">").replace(",)", ")")
}

fn index(loaded: &[Loaded], key: impl Fn(&str) -> String) -> Index {
    let mut index = Index::default();
    for (object, found) in loaded.iter().enumerate() {
        for (function, found) in found.object.functions.iter().enumerate() {
            index
                .entry(key(&found.name))
                .or_default()
                .push(FunctionId { object, function });
        }
    }
    index
}

/// Compares only the last part of a path, since profiles travel between machines.
fn has_name(loaded: &Loaded, other: &Path) -> bool {
    let is_alike = |path: &Path| path.file_name() == other.file_name();
    let mut paths = loaded.paths.iter();
    paths.any(|path| is_alike(path) || path.canonicalize().is_ok_and(|path| is_alike(&path)))
}

/// `gfx90a`, from `gfx90a:xnack-`.
fn processor(target: &str) -> &str {
    target.split(':').next().unwrap_or(target)
}

impl<'a> Matcher<'a> {
    pub fn new(profile: &'a Profile, loaded: &'a [Loaded<'a>]) -> Self {
        let by_uri = profile.code_objects.iter().map(|object| {
            let file = FileUri::parse(&object.uri).map(|uri| (uri.path, uri.offset));
            let mut places = object
                .snapshot
                .clone()
                .map(|path| (path, 0))
                .into_iter()
                .chain(file);
            places.find_map(|(path, offset)| {
                let starts_there = |loaded: &Loaded| {
                    loaded
                        .object
                        .file_range
                        .as_ref()
                        .is_some_and(|range| range.start == offset)
                };
                let exact = loaded.iter().position(|loaded| {
                    starts_there(loaded) && loaded.paths.contains(&path.as_path())
                });
                exact.or_else(|| {
                    loaded
                        .iter()
                        .position(|loaded| starts_there(loaded) && has_name(loaded, &path))
                })
            })
        });
        Self {
            profile,
            loaded,
            by_uri: by_uri.collect(),
            agents: profile
                .launches
                .iter()
                .map(|launch| (launch.kernel, launch.agent))
                .collect(),
            by_symbol: index(loaded, str::to_owned),
            by_source_name: OnceCell::new(),
            matches: FxHashMap::default(),
        }
    }

    pub fn function(&self, id: FunctionId) -> &'a Function {
        &self.loaded[id.object].object.functions[id.function]
    }

    /// The kernel's first instruction, as an ELF address of the code that was profiled.
    fn entry(&self, kernel: KernelId) -> Option<u64> {
        let kernel = &self.profile[kernel];
        Some(
            kernel
                .entry?
                .wrapping_sub(self.profile[kernel.code_object?].load_delta),
        )
    }

    pub fn kernel(&mut self, id: KernelId) -> Option<(FunctionId, MatchedBy)> {
        if !self.matches.contains_key(&id) {
            self.matches.insert(id, self.search(id));
        }
        self.matches[&id]
    }

    /// Demanglers also differ on some parameter lists, so those only tell overloads apart.
    fn with_source_name(&self, name: &str) -> Option<Vec<FunctionId>> {
        let short = |name: &str| comparable(&short_name(&demangle(name)));
        let index = self
            .by_source_name
            .get_or_init(|| index(self.loaded, short));
        let mut found = index.get(&short(name))?.clone();
        let symbol = |id: &FunctionId| &self.function(*id).name;
        if found.iter().any(|id| symbol(id) != symbol(&found[0])) {
            let wanted = comparable(name);
            found.retain(|id| comparable(symbol(id)) == wanted);
        }
        Some(found)
    }

    fn search(&self, id: KernelId) -> Option<(FunctionId, MatchedBy)> {
        let kernel = &self.profile[id];
        let symbol = if kernel.symbol.is_empty() {
            &kernel.name
        } else {
            &kernel.symbol
        };
        let candidates = match self.by_symbol.get(symbol.trim_end_matches(".kd")) {
            Some(candidates) => candidates.clone(),
            None if symbol.starts_with("_Z") => return None,
            None => self.with_source_name(symbol)?,
        };
        let named = kernel
            .code_object
            .and_then(|object| self.by_uri[object.index()]);
        let agent = self
            .agents
            .get(&id)
            .copied()
            .or_else(|| self.profile[kernel.code_object?].agent);
        let wanted = agent.map_or("", |agent| processor(&self.profile[agent].name));
        // Code for another GPU has the same names, and other instructions.
        let can_run = |candidate: &&FunctionId| {
            let target = self.loaded[candidate.object].object.target.to_string();
            wanted.is_empty() || processor(&target) == wanted || target.contains("generic")
        };
        let doubt = |candidate: &&FunctionId| {
            (
                Some(candidate.object) != named,
                Some(self.function(**candidate).addresses.start) != self.entry(id),
            )
        };
        let best = *candidates.iter().filter(can_run).min_by_key(doubt)?;
        Some((
            best,
            if Some(best.object) == named {
                MatchedBy::Uri
            } else {
                MatchedBy::Name
            },
        ))
    }

    /// For a sample whose dispatch the profile lacks: the kernel that starts last before it.
    fn kernel_before(&self, object: CodeObjectId, address: u64) -> Option<KernelId> {
        let kernels = (0..self.profile.kernels.len()).map(KernelId::new);
        let inside = kernels.filter(|&kernel| self.profile[kernel].code_object == Some(object));
        let earlier = inside.filter_map(|kernel| {
            Some((
                self.entry(kernel).filter(|&entry| entry <= address)?,
                kernel,
            ))
        });
        earlier.max().map(|(_, kernel)| kernel)
    }

    /// The function that holds a sample, and the sample's address in that function's object.
    pub fn site(&mut self, site: &Site) -> Option<(FunctionId, u64, MatchedBy)> {
        let (profiled, address) = site.address?;
        let kernel = site
            .kernel
            .filter(|&kernel| self.profile[kernel].code_object == Some(profiled));
        let kernel = kernel.or_else(|| self.kernel_before(profiled, address));
        let Some((kernel, (found, matched_by))) =
            kernel.and_then(|kernel| Some((kernel, self.kernel(kernel)?)))
        else {
            return Some((
                self.function_at(self.by_uri[profiled.index()]?, address)?,
                address,
                MatchedBy::Uri,
            ));
        };
        let addresses = &self.function(found).addresses;
        let entry = self.entry(kernel);
        if entry.map_or(matched_by == MatchedBy::Uri, |entry| {
            entry == addresses.start
        }) {
            // The layout is the same, so the functions that the kernel calls are found too.
            return Some((
                self.function_at(found.object, address)?,
                address,
                matched_by,
            ));
        }
        let address = address
            .wrapping_add(addresses.start)
            .wrapping_sub(entry.unwrap_or(addresses.start));
        addresses
            .contains(&address)
            .then_some((found, address, matched_by))
    }

    fn function_at(&self, object: usize, address: u64) -> Option<FunctionId> {
        let code = &self.loaded[object].object;
        let function = code.functions.element_offset(code.function_at(address)?)?;
        Some(FunctionId { object, function })
    }
}

#[cfg(test)]
mod tests {
    use super::comparable;

    #[test]
    fn names_from_another_demangler_match() {
        assert_eq!(
            comparable("_Z1kILj3EL1T5EEvPKf"),
            comparable("void k<3u, (T)5>(float const*) [clone .kd]")
        );
        assert_ne!(
            comparable("_Z1kILj3EL1T5EEvPKf"),
            comparable("void k<4u, (T)5>(float const*)")
        );
    }
}
