//! The parts that every report shares.
//!
//! A report builds one [`Page`] of sections and tables, which is shown as text on a terminal or as
//! a self-contained HTML file. Both escape all text, so a page may hold names from any file.

mod html;
mod labels;
pub mod number;
mod table;
mod terminal;

pub use table::{Cell, Column, Table};
pub use terminal::terminal_width;

/// For a page with a template of its own, so that it looks and behaves as the others do.
pub const STYLE: &str = include_str!("../../templates/page.css").trim_ascii_end();
pub const SCRIPT: &str = include_str!("../../templates/page.js").trim_ascii_end();

pub struct Page {
    pub title: String,
    /// What the report is about, such as a file's name.
    pub subject: String,
    /// The headline figures: labels and values.
    pub facts: Vec<(String, String)>,
    pub sections: Vec<Section>,
}

pub struct Section {
    title: String,
    parts: Vec<Part>,
}

pub enum Part {
    Heading(String),
    /// A heading that ends in a name, labelled as it is in the tables.
    HeadingOf(&'static str, Cell),
    Text(String),
    /// Its first clause also shows at the top of an HTML page, and so must make sense alone.
    Warning(String),
    Table(Table),
}

impl Section {
    pub fn new(title: &str) -> Self {
        Self {
            title: title.to_owned(),
            parts: Vec::new(),
        }
    }

    pub fn add(&mut self, part: Part) {
        self.parts.push(part);
    }

    /// Adds a table under a heading, unless it has no rows.
    pub fn add_table(&mut self, heading: &str, table: Table) {
        if !table.rows.is_empty() {
            self.parts
                .extend([Part::Heading(heading.to_owned()), Part::Table(table)]);
        }
    }
}
