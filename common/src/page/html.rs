//! Shows a page as one HTML file that needs no network.

use askama::Template;

use super::table::Kind;
use super::terminal::shorten;
use super::{Cell, Column, Page, Part, Table};
use crate::text::printable;

/// Longer names fold.
const LONGEST_NAME: usize = 110;
/// A table with fewer rows needs no search box.
const SEARCHABLE_ROWS: usize = 8;

#[derive(Template)]
#[template(path = "page.html")]
struct Html<'a> {
    page: &'a Page,
}

impl Page {
    pub fn to_html(&self) -> String {
        Html { page: self }.to_string()
    }
}

impl Table {
    fn is_searchable(&self) -> bool {
        self.is_ranked && self.rows.len() >= SEARCHABLE_ROWS
    }
}

impl Column {
    fn class(&self) -> &'static str {
        match self.kind {
            Kind::Text => "text",
            Kind::Number => "number",
            Kind::Name => "name",
        }
    }
}

impl Cell {
    fn shown(&self) -> String {
        shorten(&printable(&self.text), LONGEST_NAME)
    }

    /// The whole text, if what is shown is less.
    fn folded(&self) -> Option<String> {
        let whole = printable(self.full_text.as_ref().unwrap_or(&self.text));
        (whole != self.shown()).then(|| whole.into_owned())
    }
}
