//! Functions' names, and the names by which BOLT's profiles know them.

use std::borrow::Cow;
use std::sync::OnceLock;

use object::elf;
use regex::bytes::RegexSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::program::Program;
use crate::base::error::{Error, ErrorKind, Result};
use crate::elf::SymbolTable;
use crate::ir::FunctionId;

/// BOLT's name for a function that only an unwind entry describes, before its address in hex.
const UNNAMED: &str = "__BOLT_FDE_FUNCat";

#[derive(Clone, Copy)]
struct Definition<'a> {
    address: u64,
    /// For a local symbol, the source file that it came from.
    file: Option<&'a [u8]>,
}

pub struct Names<'a> {
    table: SymbolTable<'a>,
    /// Made on demand, as rbolt's own profiles need no names.
    index: OnceLock<Index<'a>>,
    program: &'a Program<'a>,
}

#[derive(Default)]
struct Index<'a> {
    /// Each name's symbols, by address.
    definitions: FxHashMap<&'a [u8], SmallVec<[Definition<'a>; 1]>>,
    /// The best name for each address of code that has one.
    by_address: FxHashMap<u64, (bool, &'a [u8])>,
}

impl<'a> Index<'a> {
    fn new(program: &Program, table: SymbolTable<'a>) -> Self {
        let mut names = Self::default();
        names.definitions.reserve(program.function_count());
        names.by_address.reserve(program.function_count());
        let mut file: &[u8] = b"";
        for symbol in table.iter() {
            if symbol.kind == elf::STT_FILE {
                file = symbol.name();
            }
            let is_label =
                symbol.is_defined && symbol.kind == elf::STT_NOTYPE && symbol.mapping().is_none();
            if !(symbol.is_function() || is_label) || program.function_at(symbol.address).is_none()
            {
                continue;
            }
            let name = symbol.name();
            names.definitions.entry(name).or_default().push(Definition {
                address: symbol.address,
                file: symbol.is_local.then_some(file),
            });
            let is_exported = symbol.is_function() && !symbol.is_local;
            let best = names
                .by_address
                .entry(symbol.address)
                .or_insert((is_exported, name));
            if is_exported && !best.0 {
                *best = (true, name);
            }
        }
        names
            .definitions
            .values_mut()
            .for_each(|definitions| definitions.sort_by_key(|definition| definition.address));
        names
    }
}

impl<'a> Names<'a> {
    /// `debug_symbols` come from a separate debug file.
    pub fn new(program: &'a Program<'a>, debug_symbols: Option<SymbolTable<'a>>) -> Self {
        let binary = program.binary;
        let table = debug_symbols
            .or(Some(binary.symbols()).filter(|table| !table.is_empty()))
            .unwrap_or_else(|| binary.dynamic_symbols());
        Self {
            table,
            index: OnceLock::new(),
            program,
        }
    }

    fn index(&self) -> &Index<'a> {
        self.index
            .get_or_init(|| Index::new(self.program, self.table))
    }

    /// Makes the index now, for a pass whose threads would else all wait for it.
    pub fn prepare(&self) {
        self.index();
    }

    pub fn symbol(&self, function: FunctionId) -> Option<&'a [u8]> {
        self.index()
            .by_address
            .get(&self.program.entry(function))
            .map(|&(_, name)| name)
    }

    /// The symbol, or else a name made from the address.
    pub fn name(&self, function: FunctionId) -> Cow<'a, str> {
        self.symbol(function).map_or_else(
            || format!("fn_{:x}", self.program.entry(function)).into(),
            String::from_utf8_lossy,
        )
    }

    /// The functions that any of `patterns` names, ascending.
    pub fn matching(&self, patterns: &[String]) -> Result<Vec<FunctionId>> {
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        let set = RegexSet::new(patterns.iter().map(|pattern| format!("^(?:{pattern})$")))
            .map_err(|error| Error::new(ErrorKind::Options, regex_problem(&error)))?;
        let named = self.aliases().filter(|&(name, address)| {
            set.is_match(name) || set.is_match(&self.bolt_name(address))
        });
        let mut functions: Vec<_> = named
            .filter_map(|(_, address)| self.program.function_at(address))
            .collect();
        let is_unnamed_match = |&function: &FunctionId| {
            self.symbol(function).is_none() && set.is_match(self.name(function).as_bytes())
        };
        functions.extend(
            (0..self.program.function_count() as u32)
                .map(FunctionId)
                .filter(is_unnamed_match),
        );
        functions.sort_unstable();
        functions.dedup();
        Ok(functions)
    }

    /// Every name of every function.
    pub fn aliases(&self) -> impl Iterator<Item = (&'a [u8], u64)> {
        self.index()
            .definitions
            .iter()
            .flat_map(|(&name, definitions)| {
                definitions
                    .iter()
                    .map(move |definition| (name, definition.address))
            })
    }

    /// BOLT's name for the symbol at `address`: a local one is numbered among its namesakes.
    pub fn bolt_name(&self, address: u64) -> Vec<u8> {
        let Some(&(_, name)) = self.index().by_address.get(&address) else {
            return format!("{UNNAMED}{address:x}").into_bytes();
        };
        let mut locals = self.index().definitions[name]
            .iter()
            .filter(|definition| definition.file.is_some());
        match locals.position(|definition| definition.address == address) {
            Some(index) => [name, format!("/{}", index + 1).as_bytes()].concat(),
            None => name.to_vec(),
        }
    }

    /// The address of `name`, `name/2` or `name/file.c/1`.
    pub fn resolve_bolt_name(&self, name: &[u8]) -> Option<u64> {
        if let Some(definitions) = self.index().definitions.get(name) {
            // A symbol's visibility may differ between the build that was profiled and this one.
            let global = definitions
                .iter()
                .find(|definition| definition.file.is_none());
            return global
                .or(definitions.first().filter(|_| definitions.len() == 1))
                .map(|definition| definition.address);
        }
        if let Some(digits) = name.strip_prefix(UNNAMED.as_bytes()) {
            return u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        }
        let (name, file, number) = split_local_name(name)?;
        let definitions = self.index().definitions.get(name)?;
        let mut locals = definitions.iter().filter(|definition| {
            definition.file.is_some() && (file.is_none() || definition.file == file)
        });
        let only = definitions
            .first()
            .filter(|_| definitions.len() == 1 && number == 1);
        locals
            .nth(number.checked_sub(1)?)
            .or(only)
            .map(|definition| definition.address)
    }

    /// Matches names that differ only in the number that LTO appends, where that leaves no doubt.
    pub fn resolve_renumbered(&self, names: &[&[u8]]) -> Vec<Option<u64>> {
        let mut by_stem: FxHashMap<&[u8], Option<u64>> = FxHashMap::default();
        for (name, address) in self.aliases() {
            if let Some(stem) = lto_stem(name) {
                by_stem
                    .entry(stem)
                    .and_modify(|known| *known = known.filter(|&known| known == address))
                    .or_insert(Some(address));
            }
        }
        let resolve = |name: &[u8]| {
            *by_stem.get(lto_stem(
                split_local_name(name).map_or(name, |(name, ..)| name),
            )?)?
        };
        names.iter().map(|name| resolve(name)).collect()
    }
}

/// The regex crate explains over several lines, of which the last gives the cause.
pub fn regex_problem(error: &regex::Error) -> String {
    let text = error.to_string();
    format!(
        "not a regular expression: {}",
        text.lines()
            .last()
            .unwrap_or_default()
            .trim_start_matches("error: ")
    )
}

/// A symbol, perhaps its source file, and its number among its namesakes.
type LocalName<'n> = (&'n [u8], Option<&'n [u8]>, usize);

fn split_local_name(name: &[u8]) -> Option<LocalName<'_>> {
    let (first, last) = (
        name.iter().position(|&byte| byte == b'/')?,
        name.iter().rposition(|&byte| byte == b'/')?,
    );
    let number = str::from_utf8(&name[last + 1..]).ok()?.parse().ok()?;
    Some((&name[..first], name.get(first + 1..last), number))
}

fn lto_stem(name: &[u8]) -> Option<&[u8]> {
    let stem = &name[..name.iter().rposition(|byte| !byte.is_ascii_digit())? + 1];
    [".llvm.", ".lto_priv.", ".constprop.", ".__uniq."]
        .iter()
        .any(|suffix| stem.ends_with(suffix.as_bytes()))
        .then_some(stem)
}
