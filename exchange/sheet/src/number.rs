//! Numbers as spreadsheets format them.

use anyhow::{Context, Result, anyhow, bail, ensure};

const MARKS: [char; 2] = [',', '.'];
/// These only ever separate thousands.
const SPACERS: [char; 7] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’', '_'];

/// How one file writes its numbers.
pub struct Notation {
    /// A mark that some number uses twice, and that therefore separates thousands.
    thousands: Option<char>,
    /// A mark that some number uses where it cannot separate thousands.
    decimals: Option<char>,
}

impl Notation {
    pub fn of<'a>(mut numbers: impl Iterator<Item = &'a str> + Clone) -> Self {
        let repeated = |text: &str| MARKS.into_iter().find(|&mark| text.matches(mark).count() > 1);
        let decimal = |text: &str| {
            let (whole, fraction) = text.rsplit_once(MARKS)?;
            let groups = fraction.len() == 3 && whole.len() <= 3 && whole != "0";
            text[whole.len()..].chars().next().filter(|_| !groups && repeated(text).is_none())
        };
        Self { thousands: numbers.clone().find_map(repeated), decimals: numbers.find_map(decimal) }
    }

    /// A number from zero up, which may have a fraction.
    pub fn decimal(&self, text: &str) -> Result<f64> {
        ensure!(!text.is_empty(), "is empty");
        let not_number = || anyhow!("{text:?} is not a number from 0 up");
        if let Some((mantissa, exponent)) = text.split_once(['e', 'E'])
            && let Ok(exponent) = exponent.parse::<isize>()
        {
            let decimals = mantissa.split_once(MARKS).map_or(0, |(_, decimals)| decimals.len());
            ensure!(exponent <= decimals as isize, rounded(text));
            let number = text.replace(',', ".").parse().ok();
            return number.filter(|&number| number >= 0.0).ok_or_else(not_number);
        }
        let (mut whole, mut fraction) = (text, "0");
        if let Some((before, after)) = text.rsplit_once(MARKS) {
            let is = |mark: Option<char>| mark.is_some_and(|m| text[before.len()..].starts_with(m));
            if !is(self.thousands) && (after.len() != 3 || is(self.decimals)) {
                (whole, fraction) = (before, after);
            } else if self.thousands.is_none() && self.decimals.is_none() {
                bail!("{text:?} could hold thousands or decimals; write it another way");
            }
        }
        ensure!(fraction.bytes().all(|digit| digit.is_ascii_digit()), not_number());
        let whole = self.block(&whole.replace(MARKS, " ")).map_err(|_| not_number())?;
        format!("{whole}.{fraction}").parse().map_err(|_| not_number())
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
            let (digits, fraction) =
                decimals.split_at_checked(exponent).with_context(|| rounded(text))?;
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

fn rounded(text: &str) -> String {
    format!("{text:?} may have been rounded; format the column to show every digit")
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
    fn a_fraction_is_told_from_thousands_by_the_other_numbers() {
        let among = |other, text| Notation::of([other, text].into_iter()).decimal(text).ok();
        assert_eq!(among("7", "1,5"), Some(1.5));
        assert_eq!(among("7", "1.234,5"), Some(1234.5));
        assert_eq!(among("0.5", "1.234"), Some(1.234));
        assert_eq!(among("0.5", "1,234"), Some(1234.0));
        assert_eq!(among("7", "1.255E+02"), Some(125.5));
        assert_eq!(among("7", "1.77E+09"), None);
        assert_eq!(among("7", "1.234"), None);
        assert_eq!(among("7", "-1.5"), None);
    }

    #[test]
    fn another_number_in_the_file_settles_a_lone_mark() {
        assert_eq!(Notation::of(["2.000.000"].into_iter()).block("1.000").unwrap(), 1000);
    }
}
