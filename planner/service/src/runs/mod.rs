//! Runs: sealed entries in path order, read a few pages at a time.

mod hints;
mod marks;
mod reader;
mod view;
mod writer;

pub use hints::{Hint, HintCache, Hints};
pub use marks::{Fate, Mark, Shadows, headers, mark_afresh};
pub use reader::{Held, Picker, Reader};
pub use view::{Merge, View};
pub use writer::Pager;

/// All but the last of a run's pages are at least this long, so that finding one path opens few
/// entries.
pub const PAGE_BYTES: usize = 64 << 10;
/// The ordinal of a draft's record of one stretch of a file.
pub const CHECKPOINT: u64 = u64::MAX;
