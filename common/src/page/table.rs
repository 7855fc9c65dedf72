//! Tables, and the kinds of cell in them.

use super::number;

pub struct Table {
    /// What a row is, in the plural, as in "Search kernels".
    pub(super) noun: &'static str,
    pub(super) columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    pub(super) is_ranked: bool,
}

impl Table {
    /// A table whose rows keep their order.
    pub fn new(noun: &'static str, columns: Vec<Column>) -> Self {
        Self {
            noun,
            columns,
            rows: Vec::new(),
            is_ranked: false,
        }
    }

    /// The rows come most important first. A terminal shows only the top; a browser can sort and
    /// search them.
    pub fn ranked(mut self) -> Self {
        self.is_ranked = true;
        self
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Number,
    Name,
}

#[derive(Clone)]
pub struct Column {
    pub(super) title: String,
    pub(super) kind: Kind,
    pub(super) on_terminal: bool,
}

impl Column {
    fn new(title: &str, kind: Kind) -> Self {
        Self {
            title: title.to_owned(),
            kind,
            on_terminal: true,
        }
    }

    pub fn text(title: &str) -> Self {
        Self::new(title, Kind::Text)
    }

    pub fn number(title: &str) -> Self {
        Self::new(title, Kind::Number)
    }

    /// Symbols or code: set in a fixed-width font, and shortened to fit.
    pub fn name(title: &str) -> Self {
        Self::new(title, Kind::Name)
    }

    /// For details that would make the table too wide for a terminal.
    pub fn html_only(mut self) -> Self {
        self.on_terminal = false;
        self
    }
}

#[derive(Clone, Default)]
pub struct Cell {
    pub(super) text: String,
    /// What `text` is short for.
    pub(super) full_text: Option<String>,
    /// Whether `text` is the relative path of a page to link to.
    pub(super) is_link: bool,
    /// What it sorts by, if not its text.
    pub(super) value: Option<f64>,
    /// From 0 to 1, as is `shade`.
    pub(super) bar: Option<f64>,
    pub(super) shade: Option<f64>,
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub fn link(path: String) -> Self {
        Self {
            is_link: true,
            ..Self::text(path)
        }
    }

    /// A value that is not known, which is not the same as 0.
    pub fn absent() -> Self {
        Self::text("-")
    }

    /// Shows `text`, and sorts by `value`.
    pub fn number(value: f64, text: String) -> Self {
        Self {
            text,
            value: Some(value),
            ..Self::default()
        }
    }

    pub fn count(count: u64) -> Self {
        Self::number(count as f64, number::count(count))
    }

    pub fn quantity(quantity: f64) -> Self {
        Self::number(quantity, number::quantity(quantity))
    }

    pub fn duration(nanoseconds: f64) -> Self {
        Self::number(nanoseconds, number::duration(nanoseconds))
    }

    pub fn address(address: u64) -> Self {
        Self::number(address as f64, format!("{address:#x}"))
    }

    /// A percentage, with a bar.
    pub fn share(part: f64, whole: f64) -> Self {
        if whole <= 0.0 {
            return Self::absent();
        }
        let share = part / whole;
        Self {
            bar: Some(share.clamp(0.0, 1.0)),
            ..Self::number(share, number::percent(share))
        }
    }

    pub fn with_full_text(mut self, full_text: &str) -> Self {
        self.full_text = Some(full_text.to_owned());
        self
    }

    /// Colours the cell as part of a heat map, from 0 (none) to 1 (the most).
    pub fn with_shade(mut self, shade: f64) -> Self {
        self.shade = Some(if shade.is_nan() {
            0.0
        } else {
            shade.clamp(0.0, 1.0)
        });
        self
    }
}
