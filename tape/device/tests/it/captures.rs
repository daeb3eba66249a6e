//! Replies from an HPE MSL3040 and its drives, against their decoding by sg3_utils and mtx.

use std::{env, fs, path::PathBuf};

use entail_device::{
    Alerts, ElementKind,
    decode::{self, Inquiry},
    scsi::{
        element_status, log,
        mode::{self, ModeData},
    },
};

fn folder() -> PathBuf {
    PathBuf::from(env::var_os("ENTAIL_CONFORMANCE_DIR").expect("ENTAIL_CONFORMANCE_DIR"))
        .join("scsi")
}

fn reply(name: &str) -> Vec<u8> {
    decode::capture(&fs::read(folder().join(name)).unwrap())
}

fn text(name: &str) -> String {
    fs::read_to_string(folder().join(name)).unwrap()
}

/// What follows `label` on its line.
fn after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.split_once(label)?.1.lines().next().map(str::trim)
}

#[test]
#[ignore = "needs the captures in ENTAIL_CONFORMANCE_DIR"]
fn inquiry_agrees_with_sg_inq() {
    for device in ["drive1", "drive2", "changer1"] {
        let decoded =
            |page| decode::inquiry(&reply(&format!("inquiry/{device}-{page}.bin"))).unwrap();
        let expected = text(&format!("inquiry/{device}-standard.txt"));
        let Inquiry::Standard(found) = decoded("standard") else { panic!("not standard data") };
        assert!(expected.contains(&format!("PDT={} ", found.device_type)));
        let labels = ["Vendor identification:", "Product identification:", "revision level:"];
        let fields = labels.map(|label| after(&expected, label).unwrap());
        assert_eq!([found.vendor, found.product, found.revision], fields);
        let serial = after(&expected, "Unit serial number:").unwrap().to_owned();
        assert!(decoded("vpd-83").to_string().contains(&serial));
        assert_eq!(decoded("vpd-80"), Inquiry::Serial { serial });
    }
}

#[test]
#[ignore = "needs the captures in ENTAIL_CONFORMANCE_DIR"]
fn element_status_agrees_with_mtx() {
    let status = text("element-status/changer1-mtx-status.txt");
    let expected: Vec<_> = (status.lines().filter(|line| line.contains(" Element ")))
        .map(|line| (line.contains(":Full"), line.rsplit_once('=').map(|(_, tag)| tag.trim())))
        .collect();
    for name in ["dvcid-big", "dvcid-safe", "novcid"] {
        let found = decode::element_status(&reply(&format!("element-status/changer1-{name}.bin")));
        let elements = found.unwrap().0;
        let holders = elements.iter().filter(|element| element.kind != ElementKind::Picker);
        let contents = holders.map(|element| (element.full, element.barcode.as_deref()));
        assert_eq!(contents.collect::<Vec<_>>(), expected, "{name}");
    }
}

#[test]
#[ignore = "needs the captures in ENTAIL_CONFORMANCE_DIR"]
fn drive_elements_give_their_serial_numbers_and_sources() {
    let raw = reply("element-status/changer1-dt_curdata.bin");
    assert_eq!(reply("element-status/changer1-dt_curdata.txt"), raw);
    let drives = decode::element_status(&raw).unwrap().0;
    let found: Vec<_> = drives.iter().map(|at| (at.source, at.drive_serial.as_deref())).collect();
    assert_eq!(found, [(Some(1034), Some("8031BDC7D1")), (Some(1006), Some("8031BDC7DB"))]);
}

#[test]
#[ignore = "needs the captures in ENTAIL_CONFORMANCE_DIR"]
fn log_pages_agree_with_sg_logs() {
    let mut compared = 0;
    for drive in ["drive1", "drive2"] {
        let name = |page: u8| format!("log-sense/{drive}-p{page:02x}");
        let parsed = |page| decode::log_page(&reply(&format!("{}.hex", name(page)))).unwrap();
        for (counter, label) in [
            (log::RECOVERED_WRITES, "Total errors corrected ="),
            (log::UNRECOVERED_READS, "Total uncorrected errors ="),
            (log::BUFFER_MB, "object buffer:"),
            (log::MB_AFTER_EARLY_WARNING, "EW to EOP of current partition:"),
            (log::MOUNTS, "Thread count:"),
            (log::VOLUME_WRITE_RETRIES, "Total write retries:"),
            (log::CAPACITY_MB, "Total native capacity [MB]:"),
            (log::USED_MB, "Total used native capacity [MB]:"),
            (log::WORM, "WORM:"),
            (log::REMAINING_MIB, "Main partition remaining capacity (in MiB):"),
        ] {
            let expected = text(&format!("{}.txt", name(counter.page)));
            let number = after(&expected, label).map(|value| value.trim_end_matches(" MB").parse());
            if let Some(Ok(number)) = number {
                assert_eq!(parsed(counter.page).number(counter), Some(number), "{drive} {label}");
                compared += 1;
            }
        }
        let access = text(&format!("{}.txt", name(log::SEQUENTIAL_ACCESS)));
        let required = parsed(log::SEQUENTIAL_ACCESS).number(log::CLEANING_REQUIRED) > Some(0);
        assert_eq!(required, access.contains("Cleaning action required"));
        let raised = text(&format!("{}.txt", name(log::TAPE_ALERT))).matches(": 1").count();
        assert_eq!(parsed(log::TAPE_ALERT).parameters.len(), 64);
        assert_eq!(Alerts::of_page(&parsed(log::TAPE_ALERT)).names().len(), raised);
    }
    assert!(compared >= 16, "{compared}");
}

#[test]
#[ignore = "needs the captures in ENTAIL_CONFORMANCE_DIR"]
fn mode_pages_agree_with_sg_modes() {
    let page = |name| decode::capture(text(name).split_once(">> ").unwrap().1.as_bytes());
    let compression = page("mode-sense/drive1-mp0f.txt");
    let data = ModeData { medium_type: 0x98, flags: 0x10, descriptor: None, page: compression };
    assert!(data.holds(mode::COMPRESSION));
    assert_eq!(mode::COMPRESSION_ENABLED.get(&data.page), Some(1));
    let addresses = [vec![0; 4], page("mode-sense/changer1-mp1d.txt")].concat();
    let spans = element_status::parse_addresses(&addresses).unwrap();
    assert_eq!(spans.map(|span| (span.first, span.count)), [(0, 1), (1001, 40), (101, 0), (1, 2)]);
}

#[test]
#[ignore = "needs the captures in ENTAIL_CONFORMANCE_DIR"]
fn parsers_survive_damaged_captures() {
    let kinds = fs::read_dir(folder()).unwrap().flatten();
    let files = kinds.flat_map(|kind| fs::read_dir(kind.path()).unwrap().flatten());
    let mut paths: Vec<_> = files.map(|file| file.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension != "txt"));
    paths.sort();
    let samples = paths.iter().map(|path| decode::capture(&fs::read(path).unwrap()));
    crate::fuzz::fuzz_mutations(samples.collect());
}
