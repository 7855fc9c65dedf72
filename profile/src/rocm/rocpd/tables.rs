//! Reads one process's tables by column name. Forks of ROCm give one version number to different
//! tables, so a feature is there if its column is.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Statement};

use crate::rocm::Problem;

pub struct Tables<'a> {
    pub connection: &'a Connection,
    pub suffix: &'a str,
}

/// A row of the columns that were asked for. One that the table lacks reads as NULL.
pub struct Row<'a> {
    row: &'a rusqlite::Row<'a>,
    table: &'a str,
    columns: &'a [&'a str],
}

impl<'a> Tables<'a> {
    fn name(&self, table: &str) -> String {
        format!("rocpd_{table}{}", self.suffix)
    }

    fn quoted_name(&self, table: &str) -> String {
        format!("\"{}\"", self.name(table).replace('"', "\"\""))
    }

    /// Empty if there is no such table. Views and virtual tables don't count: they are code from
    /// the file, which is never run.
    pub fn columns(&self, table: &str) -> Result<Vec<String>, Problem> {
        let mut statement = self.connection.prepare_cached(
            "SELECT lower(info.name) FROM sqlite_schema AS stored, pragma_table_info(stored.name) AS info \
             WHERE stored.name = ?1 AND stored.type = 'table' AND stored.rootpage > 0",
        )?;
        let names = statement.query_map([self.name(table)], |row| row.get(0))?;
        Ok(names.collect::<Result<_, _>>()?)
    }

    pub fn count(&self, table: &str) -> Result<u64, Problem> {
        if self.columns(table)?.is_empty() {
            return Ok(0);
        }
        let query = format!("SELECT count(*) FROM {}", self.quoted_name(table));
        Ok(self.connection.query_row(&query, [], |row| row.get(0))?)
    }

    /// `None` if there is no such table.
    pub fn select(
        &self,
        table: &str,
        columns: &[&str],
        condition: &str,
    ) -> Result<Option<Statement<'a>>, Problem> {
        let present = self.columns(table)?;
        if present.is_empty() {
            return Ok(None);
        }
        let column = |name: &&str| match present.iter().any(|column| column == name) {
            true => format!("`{name}`"),
            false => "NULL".to_owned(),
        };
        let list = columns.iter().map(column).collect::<Vec<_>>().join(", ");
        let query = format!("SELECT {list} FROM {} {condition}", self.quoted_name(table));
        Ok(Some(self.connection.prepare(&query)?))
    }

    /// Visits every row of the table, if there is one. `columns` are separated by white space.
    pub fn scan(
        &self,
        table: &str,
        columns: &str,
        mut visit: impl FnMut(&Row) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let columns: Vec<&str> = columns.split_whitespace().collect();
        let Some(mut statement) = self.select(table, &columns, "")? else {
            return Ok(());
        };
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            visit(&Row {
                row,
                table,
                columns: &columns,
            })?;
        }
        Ok(())
    }
}

impl Row<'_> {
    fn get(&self, column: &str) -> ValueRef<'_> {
        let position = self.columns.iter().position(|name| *name == column);
        self.row
            .get_ref_unwrap(position.expect("the column is one that was asked for"))
    }

    fn fault(&self, column: &str, cause: &str) -> Problem {
        Problem::Invalid(format!("rocpd_{}.{column} {cause}", self.table))
    }

    /// SQLite's integers are signed, so the upper half of the range is stored as negative.
    pub fn optional(&self, column: &str) -> Result<Option<u64>, Problem> {
        let number = match self.get(column) {
            ValueRef::Null => return Ok(None),
            ValueRef::Integer(number) => Some(number.cast_unsigned()),
            ValueRef::Real(number) => {
                (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
            }
            ValueRef::Text(_) | ValueRef::Blob(_) => {
                let text = self.text(column);
                match text.strip_prefix("0x") {
                    Some(digits) => u64::from_str_radix(digits, 16).ok(),
                    None => text.parse().ok(),
                }
            }
        };
        number
            .map(Some)
            .ok_or_else(|| self.fault(column, "holds something other than a whole number"))
    }

    pub fn or_zero(&self, column: &str) -> Result<u64, Problem> {
        Ok(self.optional(column)?.unwrap_or(0))
    }

    pub fn required(&self, column: &str) -> Result<u64, Problem> {
        self.optional(column)?
            .ok_or_else(|| self.fault(column, "is missing or NULL"))
    }

    /// SQLite stores NaN as NULL.
    pub fn real(&self, column: &str) -> Result<f64, Problem> {
        match self.get(column) {
            ValueRef::Null => Ok(f64::NAN),
            ValueRef::Integer(number) => Ok(number as f64),
            ValueRef::Real(number) => Ok(number),
            _ => self
                .text(column)
                .parse()
                .map_err(|_| self.fault(column, "holds something other than a number")),
        }
    }

    pub fn bytes(&self, column: &str) -> &[u8] {
        self.get(column).as_bytes().unwrap_or_default()
    }

    pub fn text(&self, column: &str) -> String {
        match self.get(column) {
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Real(number) => number.to_string(),
            _ => String::from_utf8_lossy(self.bytes(column)).into_owned(),
        }
    }

    /// Null where the column holds no JSON.
    pub fn json(&self, column: &str) -> serde_json::Value {
        serde_json::from_slice(self.bytes(column)).unwrap_or_default()
    }
}
