//! Numbers as a spreadsheet may have respelled them.

/// Spreadsheets keep this many digits of a number.
const SPREADSHEET_DIGITS: u32 = 15;
/// So many long timestamps all ending in zeros are no accident.
const ROUNDED_TIMESTAMPS_FOR_PROOF: u64 = 8;
pub const ROUNDING_ADVICE: &str = "use the original file, or import the column as text";

/// Reads the numbers of one file, which must agree on the decimal mark.
pub struct Numbers {
    comma_delimited: bool,
    /// The mark that a number has proved.
    known_mark: Option<char>,
    /// The mark assumed for a number like `1,234`, and that number.
    assumed_mark: Option<(char, String)>,
    long_timestamps: u64,
    has_precise_timestamp: bool,
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// `1,234,567`, given the comma.
fn is_grouped(text: &str, mark: char) -> bool {
    let mut groups = text.trim_start_matches(['-', '+']).split(mark);
    let first = groups.next().unwrap_or_default();
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    (1..=3).contains(&first.len())
        && is_digits(first)
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

impl Numbers {
    pub fn new(delimiter: u8) -> Self {
        Self {
            comma_delimited: delimiter == b',',
            known_mark: None,
            assumed_mark: None,
            long_timestamps: 0,
            has_precise_timestamp: false,
        }
    }

    /// `text` without grouping, and with a decimal point.
    fn plain(&mut self, text: &str, is_whole: bool) -> Result<String, String> {
        // `="123"` and `'123` are how people keep a spreadsheet from rounding.
        let is_padding = |c: char| c.is_whitespace() || matches!(c, '\'' | '\u{2019}' | '"' | '=');
        let text = text.replace(is_padding, "").replace('\u{2212}', "-");
        let Some(last) = text.chars().rfind(|c| matches!(c, '.' | ',')) else {
            return Ok(text);
        };
        let mark = if !is_grouped(&text, last) {
            self.prove(last)?
        } else if text.matches(last).count() > 1 || (is_whole && !text.ends_with("000")) {
            self.prove(other(last))?
        } else {
            let usual = if self.comma_delimited { '.' } else { last };
            self.known_mark
                .unwrap_or_else(|| self.assumed_mark.get_or_insert((usual, text.clone())).0)
        };
        let whole_part = text.split(mark).next().unwrap_or_default();
        if text.contains(other(mark)) && !is_grouped(whole_part, other(mark)) {
            return Err("is not a number".to_owned());
        }
        Ok(text.replace(other(mark), "").replace(mark, "."))
    }

    fn prove(&mut self, mark: char) -> Result<char, String> {
        match &self.assumed_mark {
            Some((assumed, earlier)) if *assumed != mark => Err(format!(
                "has \"{mark}\" as its decimal mark, so the earlier {earlier} is ambiguous; \
                 save the file without thousands separators"
            )),
            _ => Ok(*self.known_mark.insert(mark)),
        }
    }

    pub fn real(&mut self, text: &str) -> Result<f64, String> {
        // Three digits after a point may be a group of thousands.
        let may_be_grouped = text.len() > 4 && text.as_bytes()[text.len() - 4] == b'.';
        match text.parse() {
            Ok(value) if !may_be_grouped => {
                if self.known_mark.is_none() && text.contains('.') {
                    self.prove('.')?;
                }
                Ok(value)
            }
            _ => (self.plain(text, false)?.parse()).map_err(|_| "is not a number".to_owned()),
        }
    }

    pub fn whole(&mut self, text: &str) -> Result<u64, String> {
        if let Ok(value) = text.parse() {
            return Ok(value);
        }
        let invalid = || "is not a whole number from 0 to 2^64 - 1".to_owned();
        let plain = self.plain(text, true)?;
        let (mantissa, exponent) = plain.split_once(['e', 'E']).unwrap_or((&plain, "0"));
        let exponent: usize = exponent.parse().map_err(|_| invalid())?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let Some((moved, rest)) = fraction.split_at_checked(exponent) else {
            return Err(match plain.parse::<f64>() {
                Ok(_) => format!(
                    "was rounded by a spreadsheet, and its digits are lost; {ROUNDING_ADVICE}"
                ),
                Err(_) => invalid(),
            });
        };
        if rest.bytes().any(|digit| digit != b'0') {
            return Err(invalid());
        }
        format!("{whole}{moved}").parse().map_err(|_| invalid())
    }

    pub fn timestamp(&mut self, text: &str) -> Result<u64, String> {
        let value = self.whole(text)?;
        let digits = value.checked_ilog10().unwrap_or(0) + 1;
        if digits > SPREADSHEET_DIGITS {
            self.long_timestamps += 1;
            self.has_precise_timestamp |= value % 10u64.pow(digits - SPREADSHEET_DIGITS) != 0;
        }
        Ok(value)
    }

    /// A floating-point number with all its digits is no spreadsheet's rounding.
    pub fn mean_timestamp(&mut self, text: &str) -> Result<u64, String> {
        self.timestamp(text).or_else(|cause| {
            let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
            let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
            let is_precise = mantissa == text || digits > SPREADSHEET_DIGITS as usize;
            let mean = self
                .real(text)
                .ok()
                .filter(|it| is_precise && (0.0..u64::MAX as f64).contains(it));
            self.has_precise_timestamp |= mean.is_some();
            mean.map(|mean| mean.round() as u64).ok_or(cause)
        })
    }

    /// Whether the timestamps were cut to a spreadsheet's precision and then written out in full.
    pub fn timestamps_were_cut(&self) -> bool {
        self.long_timestamps >= ROUNDED_TIMESTAMPS_FOR_PROOF && !self.has_precise_timestamp
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers() {
        for (text, value) in [
            ("18446744073709551615", u64::MAX),
            ("256.0", 256),
            ("256,00", 256),
            ("1,024", 1024),
            ("1.024", 1024),
            ("342.331.487.558.371", 342_331_487_558_371),
            ("342\u{a0}331", 342_331),
            ("1.234E+3", 1234),
            ("=\"123\"", 123),
        ] {
            assert_eq!(Numbers::new(b';').whole(text), Ok(value), "{text}");
        }
        for text in [
            "1.5",
            "-1",
            "x",
            "1,2,3",
            "18446744073709551616",
            "1e-3",
            "é.é",
        ] {
            assert!(Numbers::new(b';').whole(text).is_err(), "{text}");
        }
        for text in ["1.2E+15", "3,42331E+14"] {
            assert!(
                Numbers::new(b';')
                    .whole(text)
                    .unwrap_err()
                    .contains("rounded")
            );
        }
    }

    #[test]
    fn the_decimal_mark_follows_the_file() {
        let mut german = Numbers::new(b';');
        assert_eq!(german.real("10,5"), Ok(10.5));
        assert_eq!(german.real("3.564"), Ok(3564.0));
        assert_eq!(german.real("1.234,25"), Ok(1234.25));

        let mut english = Numbers::new(b',');
        assert_eq!(english.real("10.625"), Ok(10.625));
        assert_eq!(english.real("3,564"), Ok(3564.0));

        let mut unclear = Numbers::new(b';');
        assert_eq!(unclear.real("3.564"), Ok(3.564));
        assert!(
            unclear
                .real("10,5")
                .unwrap_err()
                .contains("3.564 is ambiguous")
        );
    }
}
