//! Runs each page's `sh` blocks, in order, in a folder of its own.

use crate::site::Site;

#[track_caller]
fn follow(page: &str) -> String {
    let docs = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");
    let text = std::fs::read_to_string(format!("{docs}/{page}.md")).unwrap();
    let script: String =
        text.split("```sh\n").skip(1).flat_map(|rest| rest.split("```").next()).collect();
    assert!(script.contains("entail "));
    let site = Site::bare();
    site.sh(&format!("rmdir src; mkdir bin; ln -s \"$ENTAIL\" {docs}/../locus/base-image bin; PATH=$PWD/bin:$PATH; export XDG_CACHE_HOME=$PWD/cache\nset -x\n{script}"))
}

#[test]
fn the_operators_pages() {
    for page in ["configuration", "operations", "safety", "versions", "extracts", "bags", "ltfs"] {
        follow(page);
    }
}

#[test]
fn the_bin_store_and_the_engineers_pages() {
    for page in ["bin", "ordering", "scheduling"] {
        follow(page);
    }
}

#[test]
fn agents() {
    assert!(follow("agents").contains("It is reproducible"));
}

#[test]
#[ignore = "needs bubblewrap and Debian's python3"]
fn derivations() {
    assert!(follow("derivations").contains("INPUT_REDACTED"));
}
