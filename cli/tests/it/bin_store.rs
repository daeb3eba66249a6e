//! `entail bin`, with binaries that need no other program.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::{
    daemons::Planner,
    site::{Site, each, wait_until},
};

const WRAPPER: &str =
    "\u{feff}---\r\ntitle: 'A'  # ours\r\nbinary_asset:\r\n    size_bytes: 300000\r\n---\r\nBody";

/// `a.docx` has a wrapper, `sub/b.xlsx` has none, and `sub/same.docx` is a copy of the first.
fn corpus(site: Site) -> Site {
    site.put("a.docx", 300_000);
    site.put("sub/b.xlsx", 200_000);
    site.put(".git/objects/pack.zip", 10);
    fs::write(site.path("src/a.md"), WRAPPER).unwrap();
    site.sh("cp src/a.docx src/sub/same.docx; echo text >src/notes; printf -- '---\\na: b: c' >src/x.md");
    site.with_env("ENTAIL_BIN_CACHE", "cache")
}

fn states(site: &Site, paths: &str) -> String {
    each(&site.json(&format!("bin status {paths}"))["binaries"], "state").join(" ")
}

fn collection(report: &Value) -> &str {
    report["collections"][0].as_str().unwrap()
}

#[test]
fn a_migration_only_adds_and_a_second_does_nothing() {
    let site = corpus(Site::bare());
    site.sh("chmod 640 src/a.md; cp -a src before");
    let report = site.json("bin migrate src");
    assert_eq!(each(&report["stored"], "wrapper"), ["src/a.md", "src/sub/b.md", "src/sub/same.md"]);
    assert_eq!(report["sent_bytes"], 500_000);
    let sum = &site.sh("sha256sum src/a.docx")[..64];
    assert_eq!(report["stored"][0]["binary_key"], format!("bin/{}/{sum}.docx", &sum[..2]));
    assert_eq!(site.files(collection(&report)).len(), 2);
    let changes = site.sh("diff -r before src | grep -v '^>' || true; stat -c %a src/a.md");
    let expected = "Only in src: .entail-bin.toml\ndiff -r before/a.md src/a.md\n4a5,10\n\
                    Only in src/sub: b.md\nOnly in src/sub: same.md\n640\n";
    assert_eq!(changes, expected);

    site.sh("cp -a src after; chmod 0 cache/bin/*/*");
    let again = site.json("bin migrate src");
    for (field, value) in [("unchanged", 3), ("read_bytes", 0), ("sent_bytes", 0), ("mounts", 0)] {
        assert_eq!(again[field], value, "{field}");
    }
    site.sh("diff -r src after");
    // A clone has other inodes, so it is hashed once.
    assert_eq!(site.json("bin migrate after")["read_bytes"], 800_000);
    assert_eq!(site.json("bin migrate after")["read_bytes"], 0);
    assert_eq!(
        site.json(&format!("versions {}", collection(&report))).as_array().unwrap().len(),
        1
    );

    site.sh("printf changed | dd of=src/a.docx conv=notrunc; touch -r after/a.docx src/a.docx");
    site.fails("bin migrate src", "src/a.docx: its wrapper points to other content");
    site.sh("cmp src/a.md after/a.md");
}

#[test]
fn absent_is_a_state_and_only_fetch_ends_it() {
    let site = corpus(Site::new());
    let stored = site.json("bin migrate src --collection client");
    site.sh("mkdir kept; mv src/a.docx src/sub/*x kept");
    assert_eq!(site.json("bin evict src")["bytes"], 500_000);
    let verified = site.json("bin verify src");
    assert_eq!((&verified["verified"], &verified["mounts"]), (&3.into(), &0.into()));
    assert_eq!(states(&site, "src"), "not_downloaded not_downloaded not_downloaded");
    let absent = &site.json("bin status src/a.docx --home nowhere")["binaries"][0];
    assert_eq!(absent["key"], stored["stored"][0]["binary_key"]);
    assert_eq!((&absent["bytes"], &absent["collection"]), (&300_000.into(), &"client".into()));

    let fetched = site.json("bin fetch src");
    assert_eq!(fetched["tape_bytes"], 500_000);
    assert!(fetched["mounts"].as_u64().unwrap() <= 2, "{fetched}");
    site.sh("cmp kept/b.xlsx $(entail bin fetch src/sub/b.md --home nowhere)
             copy=$(entail bin fetch src/a.md); chmod u+w $copy; echo rot | dd of=$copy conv=notrunc
             cmp kept/a.docx $(entail bin fetch src/a.md)");

    site.ok("bin fetch src/sub/b.md --cache-size 400kB");
    assert_eq!(states(&site, "src"), "not_downloaded cached not_downloaded");
    site.ok("bin fetch src/a.md --cache-size 1kB").says("over its 1.0 kB");
    assert_eq!(states(&site, "src"), "cached not_downloaded cached");
}

#[test]
fn clients_share_the_cache_and_never_a_collection() {
    let site = corpus(Site::new());
    site.sh("mkdir -p all/one all/two; cp -r src all/one/corpus; cp -r src all/two/corpus");
    // Neither repository joins the corpus that lies around it.
    site.ok("bin ingest src/a.docx --into all --collection outer");
    let [one, two] = ["all/one/corpus", "all"].map(|it| site.json(&format!("bin migrate {it}")));
    assert_eq!(two["collections"].as_array().unwrap().len(), 2);
    assert_ne!(collection(&one), "outer");
    assert_eq!(site.files("outer").len(), 1);
    assert_eq!(two["sent_bytes"], 500_000);
    site.fails("bin migrate all/one/corpus/sub --collection other", "names the collection");
    assert_eq!(site.json("bin verify all")["verified"], 7);
    site.ok("bin evict all/one");
    assert_eq!(site.json("bin fetch all/two")["recalled"], 2);
    assert_eq!(site.json("bin fetch all/one")["recalled"], 0);
    site.sh("unset ENTAIL_BIN_CACHE; XDG_CACHE_HOME=$PWD/xdg entail bin fetch all/one; ls xdg/entail/bin/*/*.docx");
}

#[test]
fn the_last_copy_is_never_evicted() {
    let site = corpus(Site::new());
    site.ok("bin migrate src --collection data");
    site.ok("init --home other");
    site.fails("bin evict src --home other", "its copy is kept, since there is no collection data");
    // The pointers stay as they are, and an archive that lacks their objects gets them.
    assert_eq!(site.json("bin migrate src --home other")["sent_bytes"], 500_000);
    site.ok("bin verify src --home other");

    site.sh("sed -i 's/_bytes: 200000/_bytes: 7/' src/sub/b.md");
    site.fails("bin verify src", "has 200000 bytes, not 7").prints("2 wrappers");
    let used = site.json("cartridge list");
    for cartridge in used.as_array().unwrap().iter().filter(|it| it["used_bytes"] != 0) {
        site.ok(&format!("sim destroy {}", cartridge["barcode"].as_str().unwrap()));
    }
    site.fails("bin verify src/a.md", "could not be recalled");
    site.fails("bin evict src/a.md", "its copy is kept");
    assert_eq!(states(&site, "src/a.md"), "cached");
}

#[test]
fn a_kill_parts_no_object_from_its_pointer() {
    let site = corpus(Site::new());
    site.pace(Some(1));
    let migration = site.start("bin migrate src --collection data");
    wait_until(|| site.path("src/.entail-bin.pending").exists());
    migration.signal(Signal::KILL);
    migration.finish();
    assert_eq!(site.read("src/a.md"), WRAPPER.as_bytes());
    site.sh("cp -a src killed");
    site.pace(None);
    site.ok("bin migrate src");
    assert_eq!(
        site.sh("find src cache/bin-work -path '*work/*' -o -name '.entail*'"),
        "src/.entail-bin.toml\n"
    );

    // The copy is now as a kill just after the commit leaves a corpus.
    site.fails("bin verify killed", "cut short");
    site.sh("rm {src,killed}/{a.docx,sub/*x}");
    assert_eq!(site.json("bin migrate killed")["resumed"], 3);
    site.sh("diff -r src killed; entail bin verify killed");
}

#[test]
fn nothing_is_stored_that_no_wrapper_can_point_to() {
    let site = Site::new().with_env("ENTAIL_BIN_CACHE", "cache");
    let names =
        ["broken.zip", "wrong.zip", "both.zip", "both.png", "pair.zip", "pair.PNG", "a: #\"b.dat"];
    names.iter().for_each(|name| site.put(name, 9000));
    site.sh("cd src; printf -- '---\\na: b: c\\n---\\n' >broken.md; echo >both.md; ln -s pair.zip link.zip
             printf -- '---\\nbinary_asset:\\n  sha256: %064d\\n---\\n' 0 >wrong.MD
             echo 'version https://git-lfs.github.com/spec/v1' >lfs.pdf");
    let ran = site.fails("bin migrate src --collection data --json", "src/broken.md: line 2");
    let ran = ran.says("another SHA-256").says("git lfs pull").says("rename it to src/both.zip.md");
    let report = ran.says("skipped src/link.zip").json();
    let wrappers = ["src/a: #\"b.md", "src/pair.PNG.md", "src/pair.zip.md"];
    assert_eq!(each(&report["stored"], "wrapper"), wrappers);
    assert_eq!(site.files("data").len(), 3);
    assert_eq!(site.json("bin verify src")["not_migrated"].as_array().unwrap().len(), 5);
    site.fails("bin ingest src/both.zip", "could belong to another");
    site.fails("bin ingest src/both.md", "Markdown");
    site.fails("bin fetch src/both.md", "no binary_key");
}

#[test]
fn a_pdf_is_stored_as_it_is_without_ghostscript() {
    let site = Site::new().with_env("ENTAIL_BIN_CACHE", "cache");
    site.put("report.pdf", 5000);
    let ran = site.bash("PATH=/nowhere entail bin ingest src/report.pdf --into corpus/new");
    ran.exits(0).prints("apt install poppler-utils");
    site.sh("grep 'optimized: false' corpus/new/report.md; entail bin evict corpus
             cmp src/report.pdf $(entail bin fetch corpus)");
}

#[test]
fn it_works_through_a_planner() {
    let site = corpus(Site::new());
    let (planner, _node) = Planner::with_node(&site, "http");
    planner.sh("entail bin migrate src; entail bin migrate src | grep '3 unchanged. Read 0 B'
                entail bin verify src; entail bin evict src | grep '2 objects'
                cmp src/a.docx $(entail bin fetch src/a.md --original)");
}
