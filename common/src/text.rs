//! Names from a user's file, made fit to show.

use std::borrow::Cow;

/// `text` with its control and direction characters escaped, so that it can't drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_hidden =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_hidden) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::new();
    for c in text.chars() {
        if is_hidden(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    Cow::Owned(shown)
}

/// A mangled name can refer back to its own parts, so its source form may be exponentially long.
const DEMANGLED_LIMIT: usize = 1 << 14;

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() < DEMANGLED_LIMIT {
            Ok(())
        } else {
            Err(std::fmt::Error)
        }
    }
}

/// The source form of a Rust or C++ symbol name, or the name itself.
pub fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    // Without the prefix test, a C function named `f` would demangle as the type `float`.
    name.starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(name).ok())
        .flatten()
        .and_then(|symbol| {
            let mut text = Bounded(String::new());
            let is_whole = symbol
                .structured_demangle(&mut text, &Default::default())
                .is_ok();
            (is_whole || text.0.len() >= DEMANGLED_LIMIT).then_some(text.0)
        })
        .unwrap_or_else(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_doubles_with_each_parameter_is_cut_short() {
        assert_eq!(
            demangle("_Z1f1PIiiES_IS0_S0_E"),
            "f(P<int, int>, P<P<int, int>, P<int, int> >)"
        );
        let doublings: String = "0123456789ABCDEFGHIJKLMNOP"
            .chars()
            .map(|last| format!("S_IS{last}_S{last}_E"))
            .collect();
        let shown = demangle(&format!("_Z1f1PIiiE{doublings}"));
        assert!(shown.starts_with("f(P<int, int>") && shown.len() < 2 * DEMANGLED_LIMIT);
    }
}
