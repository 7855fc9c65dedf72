//! Shows a page as plain text.

use std::fmt::Write;

use comfy_table::{CellAlignment, presets};

use super::labels::{Names, shorten};
use super::number::count;
use super::table::Kind;
use super::{Cell, Page, Part, Table};
use crate::text::printable;

const COLUMN_GAP: usize = 2;
const NARROWEST_NAME: usize = 24;
const MOST_UNRANKED_ROWS: usize = 200;
/// From no heat to the most.
const SHADES: [char; 5] = [' ', '░', '▒', '▓', '█'];

/// The width of standard output, or a fixed one if that is not a terminal.
pub fn terminal_width() -> usize {
    // SAFETY: the structure is plain data, and is what this request fills.
    let size = unsafe {
        let mut size: libc::winsize = std::mem::zeroed();
        libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size);
        size
    };
    match size.ws_col {
        0 => 120,
        columns => usize::from(columns).max(60),
    }
}

impl Page {
    /// `top` is how many rows of a ranked table to show.
    pub fn to_text(&self, width: usize, top: usize) -> String {
        let mut text = format!("{}: {}\n", self.title, printable(&self.subject));
        let label_width = self
            .facts
            .iter()
            .map(|(label, _)| label.len())
            .max()
            .unwrap_or(0);
        for (label, value) in &self.facts {
            let _ = writeln!(text, "  {label:label_width$}  {}", printable(value));
        }
        let names = Names::of(self);
        for section in &self.sections {
            let _ = writeln!(
                text,
                "\n{}\n{}",
                section.title,
                "=".repeat(length(&section.title))
            );
            for part in &section.parts {
                text += &match part {
                    Part::Heading(heading) => {
                        format!("\n{}\n", shorten(&printable(heading), width))
                    }
                    Part::HeadingOf(words, name) => {
                        let room = width.saturating_sub(length(words) + 1).max(NARROWEST_NAME);
                        format!("\n{words} {}\n", names.labels(room).of(name))
                    }
                    Part::Text(words) => wrap(words, width),
                    Part::Warning(words) => wrap(&format!("! {words}"), width),
                    Part::Table(table) => table.to_text(&names, width, top),
                };
            }
        }
        text
    }
}

fn length(text: &str) -> usize {
    text.chars().count()
}

fn wrap(words: &str, width: usize) -> String {
    let mut text = String::new();
    let mut column = 0;
    for word in printable(words).split(' ') {
        if column > 0 {
            let fits = column + 1 + length(word) <= width;
            text.push(if fits { ' ' } else { '\n' });
            column = if fits { column + 1 } else { 0 };
        }
        text += word;
        column += length(word);
    }
    text + "\n"
}

fn cell_text(names: &Names, cell: &Cell) -> String {
    let shade = cell
        .shade
        .map(|shade| format!(" {}", SHADES[(shade * 4.0).round() as usize]));
    format!("{}{}", names.text(cell), shade.unwrap_or_default())
}

/// A column as it will be printed: its title, then its cells.
struct Printed<'t> {
    kind: Kind,
    cells: Vec<String>,
    /// What all but the title were made from.
    sources: Vec<&'t Cell>,
}

impl Printed<'_> {
    fn fitted(&self, names: &Names, width: usize) -> Vec<String> {
        let mut cells: Vec<_> = self.cells.iter().map(|it| shorten(it, width)).collect();
        if self.width() > width {
            let labels = names.labels(width);
            for (cell, source) in cells[1..].iter_mut().zip(&self.sources) {
                *cell = labels.of(source);
            }
        }
        cells
    }

    fn width(&self) -> usize {
        self.cells
            .iter()
            .map(|cell| length(cell))
            .max()
            .unwrap_or(0)
    }

    fn least_width(&self) -> usize {
        COLUMN_GAP
            + if self.kind == Kind::Name {
                self.width().min(NARROWEST_NAME)
            } else {
                self.width()
            }
    }
}

impl Table {
    /// A table that is too wide is printed in several parts, each starting with the columns that
    /// name the row.
    fn to_text(&self, names: &Names, width: usize, top: usize) -> String {
        let most = if self.is_ranked {
            top
        } else {
            top.max(MOST_UNRANKED_ROWS)
        };
        let rows = &self.rows[..most.min(self.rows.len())];
        let shown = self
            .columns
            .iter()
            .enumerate()
            .filter(|(_, column)| column.on_terminal);
        let columns: Vec<Printed> = shown
            .map(|(position, column)| Printed {
                kind: column.kind,
                cells: [printable(&column.title).into_owned()]
                    .into_iter()
                    .chain(rows.iter().map(|row| cell_text(names, &row[position])))
                    .collect(),
                sources: rows.iter().map(|row| &row[position]).collect(),
            })
            .collect();
        let naming = columns
            .iter()
            .position(|column| column.kind != Kind::Number)
            .map_or(0, |last| last + 1);
        let mut parts: Vec<Vec<&Printed>> = vec![columns[..naming].iter().collect()];
        for column in &columns[naming..] {
            let part = parts.last_mut().expect("there is always a part");
            let needed: usize = part
                .iter()
                .chain([&column])
                .map(|column| column.least_width())
                .sum();
            if needed > width && part.len() > naming && column.kind == Kind::Number {
                parts.push(columns[..naming].iter().chain([column]).collect());
            } else {
                part.push(column);
            }
        }
        let mut text = parts
            .iter()
            .map(|part| render(part, names, width))
            .collect::<Vec<_>>()
            .join("\n");
        if rows.len() < self.rows.len() {
            let _ = writeln!(
                text,
                "  … and {} more",
                count((self.rows.len() - rows.len()) as u64)
            );
        }
        text
    }
}

/// Names share out the width that the other columns leave, the shortest first.
fn render(columns: &[&Printed], names: &Names, width: usize) -> String {
    let mut widths: Vec<usize> = columns
        .iter()
        .map(|column| column.least_width() - COLUMN_GAP)
        .collect();
    let mut spare = width.saturating_sub(columns.iter().map(|column| column.least_width()).sum());
    let mut flexible: Vec<usize> = (0..columns.len())
        .filter(|&position| columns[position].kind == Kind::Name)
        .collect();
    flexible.sort_by_key(|&position| columns[position].width());
    for (served, &position) in flexible.iter().enumerate() {
        let extra =
            (spare / (flexible.len() - served)).min(columns[position].width() - widths[position]);
        widths[position] += extra;
        spare -= extra;
    }
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::NOTHING);
    let fitted: Vec<_> = (columns.iter().zip(widths))
        .map(|(column, width)| column.fitted(names, width))
        .collect();
    for row in 0..fitted.first().map_or(0, Vec::len) {
        table.add_row(fitted.iter().map(|cells| &cells[row]));
    }
    for (printed, column) in columns.iter().zip(table.column_iter_mut()) {
        column.set_padding((COLUMN_GAP as u16, 0));
        if printed.kind == Kind::Number {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

#[cfg(test)]
mod tests {
    use super::super::Column;
    use super::*;

    #[test]
    fn a_wide_table_is_split_and_a_long_one_cut() {
        let titles = ["first_counter_name", "second_counter_name"];
        let columns = [Column::name("Name")]
            .into_iter()
            .chain(titles.map(Column::number));
        let mut table = Table::new("rows", columns.collect()).ranked();
        let name = format!("\x1b[2J{}end", "n".repeat(99));
        table.rows = vec![vec![Cell::text(name), Cell::count(1000), Cell::absent()]; 3];
        let text = table.to_text(&Names::default(), 60, 1);
        assert!(text.lines().all(|line| length(line) <= 60), "{text}");
        assert_eq!(text.matches("\\u{1b}[2Jnnn").count(), 2, "{text}");
        assert!(
            text.contains("nend") && text.contains("1,000") && text.ends_with("… and 2 more\n")
        );
    }
}
