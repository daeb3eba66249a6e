//! Decides, from a fault and what the drive says of itself, whom to blame and what to do. Pure.

use entail_dataplane::{Reading, TapeError};
use entail_device::{Alerts, Counters, Fault};
use entail_wave::Cause;

/// Drives correct a few errors in every gigabyte. One in every 10 MB is a dirty head or a worn tape.
const BYTES_PER_CORRECTION: u64 = 10_000_000;
/// Below this, a short mount says nothing.
const NOTABLE_CORRECTIONS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    No,
    /// The drive has been put right.
    Anywhere,
    Elsewhere,
}

/// What a fault means before anything else is known.
pub fn classify(error: &TapeError) -> (Cause, Retry) {
    let fault = match error {
        TapeError::Device(error) => error.fault(),
        TapeError::Block { .. } => Fault::Medium,
        TapeError::Other(failure) => return (failure.cause, Retry::No),
    };
    match fault {
        Fault::Reset | Fault::Gone | Fault::NoCartridge => (Cause::Unreachable, Retry::Anywhere),
        Fault::Reserved | Fault::Hardware | Fault::Incompatible => {
            (Cause::Unreachable, Retry::Elsewhere)
        }
        Fault::Medium | Fault::BlockCrc | Fault::Deferred | Fault::PastEndOfData => {
            (Cause::Damaged, Retry::Elsewhere)
        }
        Fault::NoEndOfData | Fault::WriteProtected | Fault::Overwrite => {
            (Cause::ReadOnly, Retry::No)
        }
        Fault::Cleaner => (Cause::Foreign, Retry::No),
        Fault::Full => (Cause::Full, Retry::No),
        _ => (Cause::Node, Retry::No),
    }
}

/// What one job on a drive left behind.
pub struct Signs {
    pub fault: Option<Fault>,
    pub alerts: Alerts,
    pub before: Counters,
    pub after: Counters,
    pub moved_bytes: u64,
    /// The drive was cleaned, and has not had a quiet job since.
    pub just_cleaned: bool,
}

impl Signs {
    pub fn record(&self, reading: &mut Reading) {
        (reading.alerts, reading.counters) = (self.alerts.names(), self.after);
        reading.alerts.iter().for_each(|name| *reading.alert_counts.entry(name).or_default() += 1);
        if let Some((before, after)) = self.before.repositions.zip(self.after.repositions) {
            *reading.repositions.get_or_insert(0) += after.saturating_sub(before);
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub clean: bool,
    pub fence: Option<String>,
    pub suspect_cartridge: Option<String>,
}

pub fn judge(signs: &Signs) -> Verdict {
    let rise = |counter: fn(&Counters) -> Option<u64>| {
        counter(&signs.after).unwrap_or(0).saturating_sub(counter(&signs.before).unwrap_or(0))
    };
    let corrections = rise(|c| c.recovered_read_errors) + rise(|c| c.recovered_write_errors);
    let noisy = corrections > NOTABLE_CORRECTIONS.max(signs.moved_bytes / BYTES_PER_CORRECTION);
    let flags = || format!("TapeAlert: {}", signs.alerts.names().join(", "));
    let dirty = signs.alerts.wants_cleaning();
    let fence = match signs.fault {
        Some(Fault::Hardware) => Some("it reported a hardware fault".to_owned()),
        _ if signs.alerts.suspects_drive() => Some(flags()),
        _ => None,
    };
    // A bad or dirty drive explains the errors. A clean one leaves only the cartridge.
    let suspect_cartridge = match (signs.alerts.suspects_cartridge(), noisy && signs.just_cleaned) {
        _ if fence.is_some() || dirty => None,
        (true, _) => Some(flags()),
        (_, true) => Some(format!("a clean drive had to correct {corrections} errors")),
        _ => None,
    };
    Verdict {
        clean: (dirty || noisy) && !signs.just_cleaned && fence.is_none(),
        fence,
        suspect_cartridge,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(flags: &[u8], corrections: u64, just_cleaned: bool) -> (bool, bool, bool) {
        let Verdict { clean, fence, suspect_cartridge } = judge(&Signs {
            fault: None,
            alerts: flags.iter().fold(Alerts::default(), |alerts, &flag| alerts.with(flag)),
            before: Counters::default(),
            after: Counters { recovered_read_errors: Some(corrections), ..Counters::default() },
            moved_bytes: 1 << 30,
            just_cleaned,
        });
        (clean, fence.is_some(), suspect_cartridge.is_some())
    }

    #[test]
    fn alerts_and_counters_choose_between_cleaning_fencing_and_suspicion() {
        let (media, clean_now, hardware) = (0x04, 0x14, 0x1E);
        assert_eq!(verdict(&[], 20, false), (false, false, false));
        assert_eq!(verdict(&[media], 0, false), (false, false, true));
        assert_eq!(verdict(&[media, clean_now], 0, false), (true, false, false));
        assert_eq!(verdict(&[media, clean_now, hardware], 0, false), (false, true, false));
        assert_eq!(verdict(&[], 5000, false), (true, false, false));
        assert_eq!(verdict(&[], 5000, true), (false, false, true));
    }
}
