//! Block numbers as spreadsheets format them.

use anyhow::{Context, Result, bail, ensure};

const MARKS: [char; 2] = [',', '.'];
/// These only ever separate thousands.
const SPACERS: [char; 7] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’', '_'];

/// How one file writes its numbers.
pub struct Notation {
    /// A mark that some number uses twice, and that therefore separates thousands.
    thousands: Option<char>,
}

impl Notation {
    pub fn of<'a>(mut numbers: impl Iterator<Item = &'a str>) -> Self {
        let repeated = |text: &str| MARKS.into_iter().find(|&mark| text.matches(mark).count() > 1);
        Self { thousands: numbers.find_map(repeated) }
    }

    pub fn block(&self, text: &str) -> Result<u64> {
        if let Ok(block) = text.parse() {
            return Ok(block);
        }
        ensure!(!text.is_empty(), "is empty");
        let not_whole = || format!("{text:?} is not a whole number from 0 to 2^64 - 1");
        if let Some((mantissa, exponent)) = text.split_once(['e', 'E'])
            && let Ok(exponent) = exponent.parse::<usize>()
        {
            let (units, decimals) = mantissa.split_once(MARKS).unwrap_or((mantissa, ""));
            let (digits, fraction) = decimals.split_at_checked(exponent).with_context(|| {
                format!("{text:?} may have been rounded; format the column to show every digit")
            })?;
            let block = format!("{units}{digits}").parse().ok();
            return block.filter(|_| is_zero(fraction)).with_context(not_whole);
        }
        let mut whole = text;
        if let Some(at) = text.rfind(MARKS)
            && self.thousands.is_none_or(|mark| !text[at..].starts_with(mark))
        {
            let fraction = &text[at + 1..];
            whole = &text[..at];
            if fraction.len() == 3 && whole.len() <= 3 && self.thousands.is_none() {
                bail!("{text:?} could hold thousands or decimals; write it with digits only");
            }
            ensure!(is_zero(fraction), not_whole());
        }
        let groups: Vec<&str> =
            whole.split(|c| MARKS.contains(&c) || SPACERS.contains(&c)).collect();
        // Indian grouping has pairs of digits before the last three.
        let well_grouped = match groups.as_slice() {
            [first, middle @ .., last] => {
                (1..=3).contains(&first.len())
                    && middle.iter().all(|group| (2..=3).contains(&group.len()))
                    && last.len() == 3
            }
            _ => true,
        };
        groups.concat().parse().ok().filter(|_| well_grouped).with_context(not_whole)
    }
}

fn is_zero(digits: &str) -> bool {
    digits.bytes().all(|digit| digit == b'0')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alone(text: &str) -> Result<u64> {
        Notation::of([text].into_iter()).block(text)
    }

    #[test]
    fn formatted_whole_numbers_are_read() {
        for text in [
            "1234567",
            "1,234,567",
            "1.234.567,00",
            "1 234 567",
            "1'234'567",
            "1234567.0",
            "1.234567E+06",
            "12,34,567",
        ] {
            assert_eq!(alone(text).unwrap(), 1_234_567, "{text}");
        }
    }

    #[test]
    fn doubtful_numbers_are_refused() {
        for text in ["", "-1", "1.5", "1,000", "1.234", "1.23E+07", "12 34", "1,2,3", "x", "."] {
            assert!(alone(text).is_err(), "{text}");
        }
    }

    #[test]
    fn another_number_in_the_file_settles_a_lone_mark() {
        assert_eq!(Notation::of(["2.000.000"].into_iter()).block("1.000").unwrap(), 1000);
    }
}
