//! What a planner in service keeps besides the archive: tokens, nodes, the log of actions, and the
//! lease that makes it the only writer.

mod fence;
mod holders;
mod log;

pub use fence::Fence;
pub use holders::Holder;
pub use log::LogRow;

pub use crate::catalogue::Db;
