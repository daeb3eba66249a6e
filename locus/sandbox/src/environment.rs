//! What a program can learn of where it runs: fixed where it can be, and recorded where it cannot.

use std::{collections::BTreeMap, fs};

use serde::{Deserialize, Serialize};

use crate::error::{At, Error};

const VARIABLES: [(&str, &str); 8] = [
    ("HOME", "/tmp"),
    ("LANG", "C.UTF-8"),
    ("LC_ALL", "C.UTF-8"),
    ("PERL_HASH_SEED", "0"),
    ("PYTHONHASHSEED", "0"),
    // 1980, the earliest time that a zip file can hold.
    ("SOURCE_DATE_EPOCH", "315532800"),
    ("TMPDIR", "/tmp"),
    ("TZ", "UTC"),
];

/// Each is set to 1, since a floating-point sum depends on how many threads shared it.
const THREAD_COUNTS: [&str; 6] = [
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutionEnvironment {
    pub arch: String,
    /// Sorted. Numerical libraries choose their kernels by these.
    pub cpu_features: Vec<String>,
    pub kernel: String,
    pub bubblewrap: String,
    pub hostname: String,
    /// The group has the same number.
    pub user_id: u32,
    pub umask: u32,
    /// These win over an image's own.
    pub variables: BTreeMap<String, String>,
}

impl ExecutionEnvironment {
    pub(crate) fn here(bubblewrap: &str) -> Result<Self, Error> {
        let processors = fs::read_to_string("/proc/cpuinfo").at("read", "/proc/cpuinfo")?;
        let mut fields = processors.lines().filter_map(|line| line.split_once(':'));
        let features = fields.find(|(name, _)| matches!(name.trim(), "flags" | "Features"));
        let mut cpu_features: Vec<_> =
            features.unwrap_or_default().1.split_whitespace().map(String::from).collect();
        cpu_features.sort();
        let variables = VARIABLES.into_iter().chain(THREAD_COUNTS.map(|name| (name, "1")));
        Ok(Self {
            arch: std::env::consts::ARCH.into(),
            cpu_features,
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            bubblewrap: bubblewrap.into(),
            hostname: "entail".into(),
            user_id: 1000,
            umask: 0o022,
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        })
    }
}
