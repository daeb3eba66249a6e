//! Codes, pools and offsite copies, for each collection.

use entail_api::verbs::{CartridgeMark, Import, Repair, Status};
use entail_client::ArchiveOptions;
use entail_sim::CartridgeKind;
use serde_json::json;

use crate::rig::{Rig, archive_request, barcode};

#[test]
fn a_collection_keeps_to_its_pool_and_others_keep_off_it() {
    let rig = Rig::new();
    rig.configure(json!({ "code": "2+2", "pool": ["E0000[1-5]*"] }));
    rig.put_sample("a");
    rig.run(&archive_request(&rig.source, "other", ArchiveOptions::default())).unwrap();
    assert_eq!(Vec::from_iter(rig.used().into_iter().map(|used| used.0)), [6, 7, 8].map(barcode));
    rig.archive();
    rig.library().destroy(&barcode(1)).unwrap();
    assert_eq!(rig.ask(Repair::default()).beyond_repair, 0);
    assert!(rig.cartridge(&barcode(5)).used_bytes > 0);
    rig.library().destroy(&barcode(2)).unwrap();
    let refusal = rig.try_ask(Repair::default()).unwrap_err().to_string();
    assert!(refusal.contains("no blank cartridge"), "{refusal}");
    assert_eq!(Vec::from_iter(rig.ask(Status {}).collections.iter().map(|one| one.margin)), [1, 1]);
    rig.assert_intact();
}

#[test]
fn a_domain_that_there_are_too_few_of_is_refused_before_anything_is_written() {
    let rig = Rig::new();
    rig.configure(json!({ "domain": "site" }));
    rig.put_sample("a");
    let refusal = rig.try_archive(ArchiveOptions::default()).unwrap_err().to_string();
    assert!(refusal.contains("site"), "{refusal}");
    assert_eq!(rig.used(), []);
}

#[test]
fn the_offsite_copy_alone_is_enough_for_a_rescue() {
    let mut rig = Rig::new();
    rig.configure(json!({ "offsite": ["E0002*"] }));
    rig.archive_sample("a");
    rig.archive_sample("b");
    let vault = rig.ask(Status {}).to_vault;
    assert_eq!(vault.len(), 2);
    rig.vault(&vault);
    assert_eq!(rig.ask(Status {}).collections[0].margin, 3);
    assert_eq!(rig.assert_intact().decoded_bytes, 0);
    for barcode in rig.used().into_iter().filter(|used| !vault.contains(used)) {
        rig.library().destroy(&barcode.0).unwrap();
        rig.mark(&barcode, CartridgeMark::Lost);
    }
    vault.iter().for_each(|barcode| rig.library().insert(&barcode.0, CartridgeKind::Data).unwrap());
    rig.ask(Import { barcodes: Vec::new() });
    assert_eq!(rig.rescue(false).versions.len(), 2);
    rig.assert_intact();
    assert_eq!(rig.ask(Repair::default()).beyond_repair, 0);
    assert_eq!(rig.ask(Status {}).collections[0].margin, 3);
}
