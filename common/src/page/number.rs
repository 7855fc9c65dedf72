//! Numbers for people to read.

/// `1,234,567`
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (position, digit) in digits.chars().enumerate() {
        if position > 0 && (digits.len() - position).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1 block`, `2 blocks`
pub fn counted(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
}

/// `12.3%`, from 0.123. Only nothing reads as 0.
pub fn percent(share: f64) -> String {
    match share {
        0.0 => "0%".to_owned(),
        0.0..0.0005 => "<0.1%".to_owned(),
        _ => format!("{:.1}%", share * 100.0),
    }
}

/// Three significant digits, in the first of `units` that keeps the number under 1,000.
fn scaled(mut number: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while number.abs() >= 999.5 && unit + 1 < units.len() {
        number /= 1000.0;
        unit += 1;
    }
    let decimals = match number.abs() {
        _ if unit == 0 && number.fract() == 0.0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{number:.decimals$}{}", units[unit])
}

/// `568 ns`, `4.44 s`
pub fn duration(nanoseconds: f64) -> String {
    scaled(nanoseconds, &[" ns", " µs", " ms", " s"])
}

/// A measurement of any size: `0.0123`, `32.7`, `16,283`, `4.44M`
pub fn quantity(number: f64) -> String {
    let sign = if number < 0.0 { "-" } else { "" };
    match number.abs() {
        0.0 => "0".to_owned(),
        ..0.0001 | 1e18.. => format!("{number:.2e}"),
        ..0.1 => format!("{number:.4}"),
        size @ 999.5..999_999.5 => format!("{sign}{}", count(size.round() as u64)),
        _ => scaled(number, &["", "k", "M", "G", "T", "P"]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats() {
        assert_eq!(
            [0, 999, 1000, 43_915].map(count),
            ["0", "999", "1,000", "43,915"]
        );
        assert_eq!(
            [0.0, 0.0001, 0.1234, 1.0].map(percent),
            ["0%", "<0.1%", "12.3%", "100.0%"]
        );
        assert_eq!(
            [568.0, 999_600.0, 4_441_741_378.0, -2500.0, 7e12].map(duration),
            ["568 ns", "1.00 ms", "4.44 s", "-2.50 µs", "7000 s"]
        );
        assert_eq!(
            [0.0, 0.01234, 32.669, 7.0, -16_283.0, 4.44e6, 2e-7].map(quantity),
            ["0", "0.0123", "32.7", "7", "-16,283", "4.44M", "2.00e-7"]
        );
    }
}
