//! `--checksums`.

use crate::site::Site;

/// The Adler-32 of "Wikipedia" is the encyclopedia's own example, and that of nothing is 1.
const MANIFESTS: [&str; 4] = [
    "sha256sum word sub/empty",
    "md5sum -b ./word sub/empty",
    "sha256sum --tag word sub/empty",
    r"printf 'Path;Size;Adler32\r\nword;9;11E60398\r\nsub/empty;0;1\r\n'",
];

#[test]
fn a_source_is_committed_only_if_it_matches_its_manifest() {
    for manifest in MANIFESTS {
        let site = Site::new();
        site.sh(&format!("cd src; mkdir sub; printf Wikipedia > word; : > sub/empty; echo 1 > unlisted; {manifest} > ../sums"));
        site.sh("printf Wikipedix > src/word; mv src/sub/empty away");
        site.fails("archive src data --checksums sums", "word: it has")
            .says("sub/empty: the manifest lists it");
        assert_eq!(site.json("ls"), serde_json::json!([]));
        site.sh("printf Wikipedia > src/word; mv away src/sub/empty");
        site.ok("archive src data --checksums sums");
        site.assert_intact();
    }
}

#[test]
fn a_file_that_is_already_on_tape_is_checked_too() {
    let site = Site::new().archived();
    site.sh(r"cd src; echo 1 > $'odd\\\n'; ln a twin; sha256sum a twin odd* > ../good; sha256sum sub/b | sed s,sub/b,a, > ../bad");
    site.ok("archive src data --checksums good");
    site.fails("archive src data --checksums bad", "a: it has SHA-256");
}
