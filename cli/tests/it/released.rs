//! Homes that earlier formats wrote. They are never made again: a later build must open them as they are.

use crate::site::Site;

/// It has what was archived, as `one` and `two`, and an extract's `certificate`. `data` has a tag, a branch
/// and a withdrawn file, is compressed, and has been repacked.
const FORMAT_1: &[u8] = include_bytes!("../homes/format-1.tar.gz");

#[test]
fn a_home_of_format_1_opens_whole_and_can_be_rescued_and_added_to() {
    let site = Site::bare();
    std::fs::write(site.path("old.tar.gz"), FORMAT_1).unwrap();
    site.sh("tar xf old.tar.gz --no-same-owner");
    let certificate: serde_json::Value = serde_json::from_slice(&site.read("certificate")).unwrap();
    for before in
        [":", "entail sim destroy E00005L9; rm -r home/catalogue; entail rescue; entail repair"]
    {
        site.sh(before);
        for (version, folder) in [("data@first", "one"), ("data", "two"), ("data@side", "one")] {
            site.sh(&format!(
                "entail recall {version} out; diff -r --no-dereference out {folder}; rm -r out"
            ));
        }
        site.sh(&format!(
            "entail recall {} out; entail verify out certificate; rm -r out",
            certificate["citation"]
        ));
        site.ok("redactions").prints("a test");
        assert_eq!(site.files("data --unit kept"), ["noise"]);
        site.ok("scrub");
        site.sh("date +%N > src/new; entail archive src more");
    }
}
