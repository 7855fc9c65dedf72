//! Short labels for long names, such that no two names on a page get the same one.
//!
//! A template's instances often share hundreds of characters, and differ in a few in the middle. So names whose usual
//! labels would be equal show the places where they part: `kernel<4, …tensor_add_functor…` and
//! `kernel<4, …tensor_mul_functor…`.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Cell, Page, Part};
use crate::text::printable;

/// Each excerpt gets at least about this many characters.
const EXCERPT: usize = 20;

/// The names on a page: the cells that are short for a longer text.
#[derive(Default)]
pub(super) struct Names<'p> {
    /// In the order in which they first appear: each whole name, and its label where there is room for any.
    all: Vec<(&'p str, String)>,
    positions: HashMap<&'p str, usize>,
}

/// Labels of one width for the [`Names`].
pub(super) struct Labels<'n> {
    names: &'n Names<'n>,
    width: usize,
    labels: Vec<String>,
}

impl<'p> Names<'p> {
    pub fn of(page: &'p Page) -> Self {
        let parts = page.sections.iter().flat_map(|section| &section.parts);
        let rows = parts.flat_map(|part| match part {
            Part::Table(table) => table.rows.iter().map(Vec::as_slice).collect(),
            Part::HeadingOf(_, name) => vec![std::slice::from_ref(name)],
            _ => Vec::new(),
        });
        Self::new(rows.flatten())
    }

    fn new(cells: impl Iterator<Item = &'p Cell>) -> Self {
        let mut names = Self::default();
        for cell in cells {
            if let Some(whole) = cell.full_text.as_deref() {
                names.positions.entry(whole).or_insert_with(|| {
                    names.all.push((whole, printable(&cell.text).into_owned()));
                    names.all.len() - 1
                });
            }
        }
        let alike = equal_groups(names.all.iter().map(|(_, short)| short));
        for position in alike.into_iter().flatten() {
            let (whole, short) = &mut names.all[position];
            *short = printable(whole).into_owned();
        }
        names
    }

    fn position(&self, cell: &Cell) -> Option<usize> {
        self.positions.get(cell.full_text.as_deref()?).copied()
    }

    /// What the cell shows if it has all the room that it wants.
    pub fn text(&self, cell: &Cell) -> String {
        match self.position(cell) {
            Some(position) => self.all[position].1.clone(),
            None => printable(&cell.text).into_owned(),
        }
    }

    /// `width` leaves room for an excerpt.
    pub fn labels(&self, width: usize) -> Labels<'_> {
        let texts: Vec<_> = self.all.iter().map(|(_, text)| text).collect();
        let mut labels: Vec<_> = texts.iter().map(|text| shorten(text, width)).collect();
        let mut partings = vec![Vec::new(); texts.len()];
        for _ in 0..(width / EXCERPT).clamp(1, 3) {
            for group in equal_groups(labels.iter()) {
                let agreement = |&other: &usize| {
                    let pairs = texts[group[0]].chars().zip(texts[other].chars());
                    pairs.take_while(|(a, b)| a == b).count()
                };
                let parting = group.iter().map(agreement).min().unwrap_or(0);
                for &member in &group {
                    partings[member].push(parting);
                    labels[member] = excerpts(texts[member], &partings[member], width);
                }
            }
        }
        // What is still alike is numbered by its place on the page, which for a kernel is its rank.
        let mut taken: HashSet<_> = labels.iter().cloned().collect();
        for member in equal_groups(labels.iter()).into_iter().flatten() {
            let numbered = (member + 1..).step_by(texts.len()).map(|number| {
                let suffix = format!(" #{number}");
                shorten(&labels[member], width - suffix.len()) + &suffix
            });
            let mut unused = numbered.filter(|label| taken.insert(label.clone()));
            labels[member] = unused.next().expect("there is no last number");
        }
        Labels {
            names: self,
            width,
            labels,
        }
    }
}

impl Labels<'_> {
    pub fn of(&self, cell: &Cell) -> String {
        match self.names.position(cell) {
            Some(position) => self.labels[position].clone(),
            None => shorten(&printable(&cell.text), self.width),
        }
    }
}

/// The positions of the texts that occur more than once, with those of equal ones together.
fn equal_groups<'t>(texts: impl Iterator<Item = &'t String>) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (position, text) in texts.enumerate() {
        groups.entry(text).or_default().push(position);
    }
    let repeated = groups.into_values().filter(|group| group.len() > 1);
    repeated.collect()
}

/// Cuts out the middle, since names that start alike often differ at the end.
pub(super) fn shorten(text: &str, width: usize) -> String {
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= width {
        return text.to_owned();
    }
    let tail = width / 4;
    let (start, end) = (
        &characters[..width - tail - 1],
        &characters[characters.len() - tail..],
    );
    start.iter().chain(&['…']).chain(end).collect()
}

/// The start of `text` and what lies around each of `places`, in at most `width` characters.
fn excerpts(text: &str, places: &[usize], width: usize) -> String {
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= width {
        return text.to_owned();
    }
    let room = width - places.len() - 1;
    let length = room / (places.len() + 1);
    let mut is_shown = vec![false; characters.len()];
    is_shown[..room - length * places.len()].fill(true);
    for &place in places {
        let earliest = place.saturating_sub(length / 2);
        let is_word_start = |&at: &usize| at > 0 && !characters[at - 1].is_alphanumeric();
        let start = (earliest..=place).find(is_word_start).unwrap_or(earliest);
        is_shown[start.min(characters.len() - length)..][..length].fill(true);
    }
    let marked: Vec<_> = characters.into_iter().zip(is_shown).collect();
    let runs = marked
        .chunk_by(|a, b| a.1 == b.1)
        .map(|run| match run[0].1 {
            true => run.iter().map(|&(character, _)| character).collect(),
            false => "…".to_owned(),
        });
    runs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(names: &[(String, String)], width: usize) -> Vec<String> {
        let cell = |(short, whole): &(String, String)| Cell::text(short).with_full_text(whole);
        let cells: Vec<_> = names.iter().map(cell).collect();
        let names = Names::new(cells.iter());
        let labels = names.labels(width);
        cells.iter().map(|cell| labels.of(cell)).collect()
    }

    #[test]
    fn labels_show_where_names_part() {
        let long = |operation| {
            let name =
                format!("elementwise<4, native::tensor_{operation}_functor, array<char*, 2>>");
            (name.clone(), name)
        };
        let overload = |of| ("k".to_owned(), format!("k({of})"));
        let alone = ("alone".to_owned(), "alone(int)".to_owned());
        let names = [
            long("add"),
            long("mul"),
            overload("int"),
            overload("long"),
            alone,
        ];
        assert_eq!(
            labels(&names, 32),
            [
                "elementwise<4, …tensor_add_func…",
                "elementwise<4, …tensor_mul_func…",
                "k(int)",
                "k(long)",
                "alone"
            ]
        );
    }

    #[test]
    fn any_names_get_labels_that_differ_and_fit() {
        let mut state = 1u64;
        let mut random = |limit: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 33) as usize % limit
        };
        for _ in 0..200 {
            let (length, width) = (1 + random(300), 24 + random(90));
            let mut name = || {
                let mut name = vec!['a'; length + random(3)];
                for _ in 0..random(6) {
                    name[random(length)] = ['b', '_', '…', 'é', '#'][random(5)];
                }
                let short = name[..length].iter().collect();
                (short, name.into_iter().collect())
            };
            let names: Vec<(String, String)> = (0..40).map(|_| name()).collect();
            let labels = labels(&names, width);
            assert!(labels.iter().all(|label| label.chars().count() <= width));
            for (a, b) in (0..40).flat_map(|a| (0..a).map(move |b| (a, b))) {
                assert_eq!(
                    labels[a] == labels[b],
                    names[a].1 == names[b].1,
                    "{}",
                    labels[a]
                );
            }
        }
    }
}
