//! Shows a page as one HTML file that needs no network.

use askama::Template;

use super::labels::{Labels, Names, shorten};
use super::table::Kind;
use super::{Cell, Column, Page, Part, Section, Table};
use crate::text::printable;

/// Longer names fold.
const LONGEST_NAME: usize = 110;
/// A table with fewer rows needs no search box.
const SEARCHABLE_ROWS: usize = 8;
/// How much of one section's warnings the top of the page shows.
const MOST_ALERTS: usize = 5;
const LONGEST_ALERT: usize = 120;

#[derive(Template)]
#[template(path = "page.html")]
struct Html<'a> {
    page: &'a Page,
    labels: Labels<'a>,
}

impl Page {
    pub fn to_html(&self) -> String {
        let names = Names::of(self);
        let labels = names.labels(LONGEST_NAME);
        Html { page: self, labels }.to_string()
    }
}

impl Html<'_> {
    /// The whole text, if what is shown is less.
    fn folded(&self, cell: &Cell) -> Option<String> {
        let whole = printable(cell.full_text.as_ref().unwrap_or(&cell.text));
        (whole != self.labels.of(cell)).then(|| whole.into_owned())
    }

    /// For each section with warnings: its number, its title and their gist. A page's only section needs no such notice.
    fn alerts(&self) -> Vec<(usize, &str, String)> {
        let sections = &self.page.sections;
        let numbered = (1..).zip(sections).filter(|_| sections.len() > 1);
        numbered
            .filter_map(|(number, it)| Some((number, it.title.as_str(), it.gist_of_warnings()?)))
            .collect()
    }
}

impl Section {
    fn gist_of_warnings(&self) -> Option<String> {
        let clauses = self.parts.iter().filter_map(|part| {
            let Part::Warning(text) = part else {
                return None;
            };
            // What comes before the first mark may be no more than a file's name.
            let start = text.find(' ').unwrap_or(0);
            let ends = [": ", "; ", ". "].map(|mark| text[start..].find(mark));
            let clause =
                (ends.into_iter().flatten().min()).map_or(&text[..], |end| &text[..start + end]);
            Some(shorten(&printable(clause.trim_end_matches('.')), LONGEST_ALERT) + ".")
        });
        let mut clauses: Vec<_> = clauses.collect();
        if clauses.len() > MOST_ALERTS {
            let rest = clauses.split_off(MOST_ALERTS);
            clauses.push(format!("And {} more.", rest.len()));
        }
        (!clauses.is_empty()).then(|| clauses.join(" "))
    }
}

impl Table {
    fn is_searchable(&self) -> bool {
        self.is_ranked && self.rows.len() >= SEARCHABLE_ROWS
    }

    /// The column that says what a row is about, and so stays in view as the row scrolls.
    fn held_column(&self) -> Option<usize> {
        let has_names =
            |&column: &usize| self.rows.iter().any(|row| row[column].full_text.is_some());
        let first_in_words = || self.columns.iter().position(|it| it.kind != Kind::Number);
        (0..self.columns.len())
            .find(has_names)
            .or_else(first_in_words)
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
