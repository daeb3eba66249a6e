//! ARCHI 0.1: the profile for released models, the layer of tag files that it adds, and its tapes.

mod facts;
pub(crate) mod front;
mod layer;
mod ledger;
mod profile;
mod prose;
pub(crate) mod tape;

pub use facts::{Facts, TEMPLATE};
pub(crate) use layer::Layer;
pub use profile::PROFILE;
pub(crate) use profile::{check, is_declared};

const UNDETERMINED: &str = "undetermined";
const LEDGER: &str = "ARCHI/COMPLETENESS.json";
const CUSTODIAN: &str = "ARCHI/CUSTODIAN.txt";
/// Where the release lies in a bag.
pub(crate) const MODEL_FOLDER: &str = "data/model";

/// The labels of bag-info.txt that the code has to name.
mod label {
    pub const VERSION: &str = "ARCHI-Profile-Version";
    pub const CONTACT: &str = "Contact-Email";
    pub const DESCRIPTION: &str = "External-Description";
    pub const BAGGED: &str = "Bagging-Date";
    pub const MODEL: &str = "ARCHI-Model-Identifier";
    pub const FAMILY: &str = "ARCHI-Model-Family";
    pub const PARAMETERS: &str = "ARCHI-Parameter-Count";
    pub const PRECISION: &str = "ARCHI-Weight-Precision";
    pub const RELEASED: &str = "ARCHI-Release-Date";
    pub const RIGHTS_HOLDER: &str = "ARCHI-Rights-Holder";
    pub const JURISDICTION: &str = "ARCHI-Origin-Jurisdiction";
    pub const LICENSE: &str = "ARCHI-License-Identifier";
    pub const LICENSE_CLASS: &str = "ARCHI-License-Class";
    pub const RESOLUTION: &str = "ARCHI-Ledger-Resolution";
    pub const SOURCE: &str = "ARCHI-Capture-Source";
    pub const BASIS: &str = "ARCHI-Authenticity-Basis";
}
