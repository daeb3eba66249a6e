//! When a job cannot be done, it says why and loses nothing.

use std::io::Write;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::site::{MIB, Site, each, wait_until};

#[test]
fn too_many_lost_cartridges_give_the_files_affected_and_all_the_others() {
    let site = Site::on_two_cartridges("");
    let found = site.json("where data first");
    let lost = [&site.holders("first")[0], found["rebuild"][0].as_str().unwrap()];
    lost.iter().for_each(|barcode| drop(site.ok(&format!("sim destroy {barcode}"))));
    let report = site.fails("recall data out --json", lost[0]).json();
    assert_eq!(each(&report["problems"], "path"), ["first"]);
    assert_eq!(site.sh("cmp src/second out/second; ls -A out"), "second\n");
    assert!(site.fails("cat data first", "too many cartridges").out.is_empty());
    site.fails("recall data --tar out.tar", "not restored: first");
    assert_eq!(site.sh("tar -tf out.tar"), "second\n");
    site.run("check src data").exits(1).prints("first: it could not be recalled");
    site.ok("archive src data --resend");
    site.assert_intact();
}

#[test]
fn with_no_blank_cartridge_it_says_to_import_one() {
    let site = Site::with("--sim-cartridges 2");
    site.put("file", 3 * MIB);
    site.fails("archive src data", "no blank cartridge");
    site.assert_stage_is_empty();
    site.sh("entail sim insert E00003L9; entail library import; entail archive src data");
    site.assert_intact();
}

#[test]
fn a_second_command_on_the_same_home_names_the_first() {
    let site = Site::new().archived();
    let mut first = site.start("archive - dumps --name dump");
    wait_until(|| each(&site.json("job list"), "state").contains(&"running"));
    site.fails(
        "recall data out",
        &format!("in use by another entail command (process {})", first.child.id()),
    );
    assert_eq!(site.files("data").len(), 3);
    first.child.stdin.as_ref().unwrap().write_all(b"rows").unwrap();
    assert!(!first.has_ended());
    first.finish().exits(0);
    assert_eq!(site.ok("cat dumps dump").out, b"rows");
}

#[test]
fn a_kernel_that_forbids_io_uring_is_explained() {
    let site = Site::new().archived();
    site.put("new", 10);
    // A filter binds only the thread that applies it, and that thread's children.
    let confined = || {
        let (rules, arch) = ([(libc::SYS_io_uring_setup, Vec::new())], std::env::consts::ARCH);
        let refuse = SeccompAction::Errno(libc::EPERM as u32);
        let filter = SeccompFilter::new(
            rules.into(),
            SeccompAction::Allow,
            refuse,
            arch.try_into().unwrap(),
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        site.fails("archive src data", "io_uring_disabled");
        site.fails("recall data out", "io_uring_disabled");
        site.run("doctor").exits(1).prints("MEND  io_uring");
        assert_eq!(site.files("data").len(), 3);
    };
    std::thread::scope(|scope| drop(scope.spawn(confined)));
    site.ok("archive src data");
    site.assert_intact();
}

#[test]
fn a_limit_on_file_sizes_is_reported_and_not_died_of() {
    let site = Site::new().archived();
    site.bash("ulimit -f 1536; entail recall data out")
        .exits(1)
        .says("not restored: a: File too large");
    assert_eq!(site.sh("ls -A out"), "sub\n");
    site.put("new", 8 * MIB);
    site.bash("ulimit -f 1536; entail archive src data").exits(1);
    site.ok("archive src data");
    site.assert_intact();
}

#[test]
fn a_full_disk_under_the_library_is_reported() {
    let site = Site::new().archived();
    site.put("new", 3 * MIB);
    site.ok(r#"sim inject {"effect":"host_disk_full","when":{"after_writes":2}}"#);
    site.fails("archive src data", "full");
    site.ok("archive src data");
    site.assert_intact();
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_anywhere_is_reported_and_loses_nothing() {
    let site = Site::new().archived();
    site.put("new", 8 * MIB);
    // The mounts end with the shell.
    let on_small_disk = |folder: &str, script: &str| {
        site.bash(&format!("mkdir -p {folder}; unshare -m bash -ec 'mount -t tmpfs -o size=2m none {folder}; {script}'"))
    };
    on_small_disk("out", "$ENTAIL recall data out").exits(1).says("No space left");
    on_small_disk("home/stage", "$ENTAIL archive src data")
        .exits(1)
        .says("stage")
        .says("no space left");
    let full_catalogue = "cp -a home/catalogue/* small; mount --bind small home/catalogue
        cat /dev/zero > small/filler || true; $ENTAIL archive src data || echo refused
        rm small/filler; $ENTAIL archive src data; $ENTAIL check src data";
    on_small_disk("small", full_catalogue).exits(0).prints("refused").says("catalogue");
    site.ok("archive src data");
    site.assert_intact();
}

#[test]
fn a_missing_key_file_is_never_replaced() {
    let site = Site::new().archived();
    site.sh("mv home/keys/entail.key kept");
    site.fails("archive src data", "entail.key");
    site.fails("init", "already a home");
    site.sh("test ! -e home/keys/entail.key; mv kept home/keys/entail.key");
    site.assert_intact();
}
