//! ROCm's files, as AMD's tools write them and as rbolt does.

mod databases;
mod text_files;

use std::path::Path;

use rbolt_profile::rocm::csv::Table;
use rbolt_profile::rocm::{self, Profile};

fn read(path: &Path) -> Profile {
    rocm::read(&[path]).unwrap()
}

fn error_of(path: &Path) -> String {
    rocm::read(&[path])
        .err()
        .expect("the file is refused")
        .to_string()
}

fn csv_text(profile: &Profile, table: Table) -> String {
    let mut text = Vec::new();
    rocm::csv::write(profile, table, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// Some columns of the CSV that rbolt writes, joined by `|`, as the `csv` crate reads them.
fn csv_rows(profile: &Profile, table: Table, columns: &str) -> Vec<String> {
    let text = csv_text(profile, table);
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers().unwrap().clone();
    let position = |name| header.iter().position(|column| column == name).unwrap();
    let positions: Vec<usize> = columns.split(' ').map(position).collect();
    let row = |row: csv::StringRecord| {
        positions
            .iter()
            .map(|&cell| &row[cell])
            .collect::<Vec<_>>()
            .join("|")
    };
    reader
        .records()
        .map(|record| row(record.unwrap()))
        .collect()
}
