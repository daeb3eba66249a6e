//! Checks through the `entail` binary. Each has a new archive of its own.

mod data;
mod home;
mod ltfs;
mod operator;
mod tree;

use crate::report::Check;

pub const CHECKS: &[(&str, Check)] = &[
    ("entail/scan", operator::scan),
    ("entail/doctor", operator::doctor),
    ("entail/label", operator::label),
    ("entail/self-test", operator::self_test),
    ("entail/archive-verify", data::archive_and_verify),
    ("entail/ordered-recall", data::ordered_recall),
    ("entail/degraded-recall", data::degraded_recall),
    ("entail/end-of-tape", data::end_of_tape),
    ("entail/ltfs", ltfs::export_and_import),
    ("entail/worm", data::worm),
    ("entail/tape-alert", operator::tape_alert),
    ("entail/cleaning", operator::cleaning),
];
