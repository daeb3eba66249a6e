//! Real directories come back as they were.

use std::{
    fs::File,
    os::unix::{
        fs::{FileExt, MetadataExt},
        net::UnixListener,
    },
};

use rustix::fs::{XattrFlags, setxattr};

use crate::site::{MIB, Site, each, wait_until};

/// Everything that a folder can hold and a tar can say.
pub fn make_awkward_tree(site: &Site) {
    site.put("large", 2 * MIB + 1);
    site.sh(r#"cd src
        mkdir -p empty-folder closed/inner sticky; : > empty-file; echo secret > closed/inner/file
        ln large hard; ln large closed/hard; ln empty-file empty-too
        ln -s large near; ln -s /etc far; ln -s nowhere dangling; ln -s .. up
        ln -s "$(printf 'long//%.0s' {1..40})" long-target
        truncate -s 5M sparse hollow; echo data | dd of=sparse bs=1M seek=2 conv=notrunc status=none
        echo 1 > $'new\nline'; echo 2 > $'latin-\xe9\xff'; echo 3 > ' -rf \ *'; echo 4 > été
        echo 5 > "$(printf 'n%.0s' {1..255})"; echo 6 > program; echo 7 > read-only
        if [ "$(id -u)" = 0 ]; then chown -h 1234:5678 program near closed; fi"#);
    for name in ["src/read-only", "src/closed"] {
        setxattr(site.path(name), "user.note", b"\0\xff=\n", XattrFlags::empty()).unwrap();
    }
    setxattr(site.path("src/large"), "user.long", &[7; 1000], XattrFlags::empty()).unwrap();
    site.sh("cd src; chmod 4750 program; chmod 400 read-only; chmod 1777 sticky; chmod 500 closed closed/inner
        touch -h -d '2001-02-03 04:05:06.123456789' large near closed empty-folder
        touch -d '1960-01-01 00:00:00.5' empty-file; touch -d 2200-01-01 program");
}

#[test]
fn every_kind_of_file_and_attribute_comes_back() {
    let site = Site::new();
    make_awkward_tree(&site);
    let report = site.json("archive src data");
    assert!(report["sent_bytes"].as_u64().unwrap() < 3 << 20, "holes and links are not sent");
    assert_eq!(site.assert_intact()["tape_bytes"], report["sent_bytes"]);
    site.ok("recall data out");
    assert!(site.path("out/sparse").metadata().unwrap().blocks() < 100);
    assert_eq!(site.json("recall data out")["tape_bytes"], 0);
    site.assert_same("src", "out");
    site.ok("check out data");
    assert_eq!(site.json("archive src data")["version"]["version"], 1);
}

#[test]
fn an_ordinary_user_gets_back_read_only_folders_and_can_recall_into_them_again() {
    let site = Site::new();
    make_awkward_tree(&site);
    let site = site.unprivileged();
    site.ok("archive src data");
    site.ok("recall data out --prefix closed/inner");
    site.ok("recall data out");
    site.ok("recall data out --overwrite");
    site.assert_same("src", "out");
}

#[test]
fn paths_near_and_beyond_path_max_come_back() {
    let site = Site::new();
    site.sh(r#"cd src; name=$(printf 'd%.0s' {1..239})
        for depth in {1..18}; do mkdir $name; cd $name; echo $depth > fourteen-bytes; ln -s x link; done"#);
    site.ok("archive src data");
    assert_eq!(site.assert_intact()["files"], 18);
}

#[test]
fn a_file_above_4_gib_comes_back() {
    let (site, far) = (Site::new(), (4 << 30) + 12_345);
    let file = File::create(site.path("src/huge")).unwrap();
    file.write_all_at(b"near", 0).and_then(|()| file.write_all_at(b"afar", far)).unwrap();
    site.ok("archive src data");
    site.ok("recall data out");
    let (copy, mut word) = (File::open(site.path("out/huge")).unwrap(), [0; 4]);
    assert_eq!(copy.metadata().unwrap().len(), far + 4);
    for (position, expected) in [(0, b"near"), (far, b"afar"), (12_345, &[0; 4])] {
        copy.read_exact_at(&mut word, position).unwrap();
        assert_eq!(&word, expected);
    }
}

#[test]
fn sockets_pipes_and_devices_are_skipped_by_name() {
    let site = Site::new();
    let _socket = UnixListener::bind(site.path("src/socket")).unwrap();
    site.sh("mkfifo src/pipe; echo 1 > src/file; echo null > list");
    site.ok("archive src data").says("skipped socket").says("skipped pipe");
    site.ok("archive /dev data --files-from list").says("skipped null: it is a device");
    assert_eq!(each(&site.json("ls data"), "path"), ["file"]);
}

#[test]
fn what_cannot_be_read_is_named_and_never_recorded_as_deleted() {
    let site = Site::new().archived().unprivileged();
    site.sh("echo new > src/new; chmod 0 src/a src/sub");
    let ran = site.fails("archive src data --mirror --json", "not archived: a: Permission denied");
    assert_eq!(each(&ran.json()["problems"], "path"), ["a", "sub"]);
    assert_eq!(site.files("data"), ["a", "new", "sub/b", "sub/c.log"]);
    site.run("check src data").exits(1).prints("sub: Permission denied");
}

#[test]
fn a_file_that_changes_while_it_is_read_is_named_and_never_stored_torn() {
    let site = Site::new().archived();
    let before = site.read("src/a");
    site.put("a", 16 * MIB);
    site.put("other", 5);
    let file = File::options().write(true).open(site.path("src/a")).unwrap();
    let mut archive = site.start("archive src data --mirror");
    wait_until(|| {
        file.write_all_at(&rand::random::<[u8; 8]>(), 0).unwrap();
        archive.has_ended()
    });
    archive.finish().exits(1).says("a: it changed while it was being read");
    assert!(site.ok("cat data a").out == before);
    assert_eq!(site.ok("cat data other").out.len(), 5);
}

#[test]
fn recall_never_writes_through_a_link_in_its_destination() {
    let site = Site::new().archived();
    site.sh("mkdir out outside; echo mine > outside/file; ln -s ../outside out/sub; ln -s ../outside/file out/a");
    site.fails("recall data out", "not restored: sub/b").says("not restored: a");
    site.ok("recall data out --overwrite");
    site.assert_same("src", "out");
    assert_eq!(site.sh("ls -A outside; cat outside/file"), "file\nmine\n");
}

#[test]
fn recall_never_writes_through_a_link_in_the_archive() {
    let site = Site::new();
    site.sh("mkdir outside; ln -s ../outside src/door; entail archive src data; rm src/door");
    site.put("door/file", 10);
    site.fails("archive src data --under door/deeper", "not a folder");
    site.ok("archive src data");
    site.ok("recall data@1 out");
    site.fails("recall data@2 out", "not restored: door/file");
    assert_eq!(site.sh("ls -A outside"), "");
}

#[test]
fn recall_replaces_a_different_file_only_when_told_to() {
    let site = Site::new().archived();
    site.sh("mkdir -p out/sub; printf 0123456789 > out/sub/c.log; echo mine > out/extra");
    site.fails("recall data out", "--overwrite").prints("INCOMPLETE");
    assert_eq!(
        (site.read("out/sub/c.log"), site.read("out/sub/b")),
        (b"0123456789".into(), site.read("src/sub/b"))
    );
    assert_eq!(site.json("recall data out --overwrite")["tape_bytes"], 10);
    site.sh("rm out/extra");
    site.assert_same("src", "out");
}
