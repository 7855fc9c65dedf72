//! Names functions, for the user and for `--skip-funcs`.

use crate::ir::FunctionId;
use crate::lift::{Names, Program};
use rbolt_common::text::demangle;

pub struct Named {
    pub shown: String,
    pub pattern: String,
}

/// By its symbol where it has one, since that outlasts a rebuild.
pub fn name(function: FunctionId, program: &Program, names: &Names) -> Named {
    let name = match names.symbol(function) {
        Some(symbol) if names.aliases().filter(|&(name, _)| name == symbol).count() > 1 => {
            names.bolt_name(program.entry(function))
        }
        Some(symbol) => symbol.to_vec(),
        None => names.name(function).as_bytes().to_vec(),
    };
    let (text, symbol) = (String::from_utf8_lossy(&name), names.name(function));
    Named {
        shown: match demangle(&symbol) {
            source if source == symbol => text.into_owned(),
            source => format!("{source} [{text}]"),
        },
        pattern: literal(&name),
    }
}

fn literal(name: &[u8]) -> String {
    let escaped = |&byte: &u8| match byte {
        // A comma would make it one of llvm-bolt's lists.
        b'!'..=b'~' if byte != b',' => regex::escape(&char::from(byte).to_string()),
        _ => format!(r"(?-u:\x{byte:02x})"),
    };
    name.iter().map(escaped).collect()
}

/// One expression for both, which may replace the user's own or join them.
pub fn union<'a>(found: impl Iterator<Item = &'a Named>, given: &[String]) -> String {
    // A flag such as (?i) would reach the later alternatives.
    let enclosed = |pattern: &String| match pattern.contains("(?") {
        true => format!("(?:{pattern})"),
        false => pattern.clone(),
    };
    let found = found.map(|named| named.pattern.clone());
    Vec::from_iter(found.chain(given.iter().map(enclosed))).join("|")
}
