//! BagIt bags (RFC 8493), and the ARCHI profile for released models.
//!
//! Validation never opens a path that a tag file gives. It lists a [`Store`] first, following no
//! link, and looks each name up in that listing. A folder is one store, and what has been read back
//! from a cartridge is another, so both are judged by the same rules.

pub mod archi;
mod bag;
mod create;
mod digest;
mod export;
mod json;
pub mod model;
mod payload;
mod report;
mod store;
mod tagfile;
mod validate;

pub use create::{CreateOptions, Created, create, create_from_version};
pub use export::{ExportOptions, Exported, ExportedVolume, TapeFacts, export};
pub use report::{Fault, Report};
pub use store::{Folder, Kept, Store};
pub use validate::validate;

const AGENT: &str = concat!("Entail ", env!("CARGO_PKG_VERSION"));
/// In the bag-info.txt of a bag made from files that were under consent units: how many.
const CONSENT_LABEL: &str = "Entail-Files-Under-Consent";

fn today() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%d").to_string()
}
