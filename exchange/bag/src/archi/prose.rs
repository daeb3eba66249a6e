//! The two files of an ARCHI bag that are written for people.

use super::{Layer, label, layer::anchor, ledger::PRESENT};

const GUIDE: &str = "\
This folder's parent is a BagIt bag (RFC 8493) under the ARCHI profile, version 0.1. It holds one
released machine-learning model. Its own files are UTF-8 text; those named .json are JSON (RFC 8259).

  data/model/               The release, byte for byte
  bag-info.txt              Who made the bag, and what the model is
  manifest-*.txt            The SHA-256 and SHA-512 (FIPS 180-4) of each file in data/
  tagmanifest-*.txt         The same for the other files
  ARCHI/MODEL.json          The weight files, and what their headers say
  ARCHI/ARCHITECTURE.json   How the weights are arranged
  ARCHI/TOKENIZER.json      How text becomes the model's input
  ARCHI/PROVENANCE.json     Where the files came from, and why they are taken to be genuine
  ARCHI/COMPLETENESS.json   What is here, what is not, and why
  ARCHI/CUSTODIAN.txt       The same in words

To check the bag, use any BagIt validator, or run in its top folder:

  sha256sum -c tagmanifest-sha256.txt manifest-sha256.txt

In a manifest, %25, %0A and %0D in a name stand for a percent sign, a line feed and a carriage return.
Matching checksums show that nothing has decayed since the bag was made. They do not show that the
files are the genuine release; for that, see PROVENANCE.json.
";

pub fn readme(layer: &Layer<'_>) -> String {
    let field = |label| &layer.fields[label];
    let (model, description) = (field(label::MODEL), field(label::DESCRIPTION));
    format!("{model}\n{description}\n\n{GUIDE}\nContact: {}\n", field(label::CONTACT))
}

pub fn custodian(layer: &Layer<'_>) -> String {
    let (field, note) = (|label| &layer.fields[label], |name| layer.facts.note(name));
    let mut text = format!(
        "#model\n{}: {}\nIt is of the family {}, and was released by {}. Date of release: {}.\n\
         Its licence is {}, which is classed as {}.\n\n\
         #provenance\nIt was captured from {} by {}. Date of capture: {}.\n\
         The ground for its authenticity is: {}.\n",
        field(label::MODEL),
        field(label::DESCRIPTION),
        field(label::FAMILY),
        field(label::RIGHTS_HOLDER),
        field(label::RELEASED),
        field(label::LICENSE),
        field(label::LICENSE_CLASS),
        field(label::SOURCE),
        note("capture_agent").unwrap_or_default(),
        note("capture_date").unwrap_or_default(),
        field(label::BASIS),
    );
    for name in ["rationale", "handling"] {
        text += &format!("\n#{name}\n{}\n", note(name).unwrap_or("The archivist recorded none."));
    }
    for (name, component) in &layer.components {
        let meaning = match component["status"].as_str() {
            PRESENT if component.contains_key("path") => "It is in this bag.",
            PRESENT => "It is kept elsewhere, and this bag only refers to it.",
            "withheld" => "It exists, and the rights-holder chose not to release it.",
            "not-applicable" => "It never existed for this model.",
            "unrecoverable" => "It was released, but could not be captured.",
            _ => "A review could not establish what became of it.",
        };
        text += &format!("\n#{}\n{meaning}\n", anchor(name));
        let details = component.iter().filter(|(key, _)| *key != "status");
        text.extend(details.map(|(key, detail)| format!("  {key}: {detail}\n")));
    }
    text
}
