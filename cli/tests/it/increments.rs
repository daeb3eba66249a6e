//! What an archive takes and leaves, and what `check` makes of it.

use serde_json::{Value, json};

use crate::site::{Site, each};

/// Files added, updated, deleted and unchanged, and bytes sent.
fn counts(report: &Value) -> [u64; 5] {
    ["added_files", "updated_files", "deleted_files", "unchanged_files", "sent_bytes"]
        .map(|field| report[field].as_u64().unwrap())
}

#[test]
fn an_increment_sends_what_changed_and_deletes_only_when_it_mirrors() {
    let site = Site::new().archived();
    let again = site.json("archive src data");
    assert_eq!((counts(&again), &again["mounts"]), ([0, 0, 0, 3, 0], &json!(0)));
    site.sh("cp -a src first; rm src/a; echo changed > src/sub/b; echo new > src/new");
    assert_eq!(counts(&site.json("archive src data")), [1, 1, 0, 1, 12]);
    assert_eq!(site.files("data"), ["a", "new", "sub/b", "sub/c.log"]);
    assert_eq!(counts(&site.json("archive src data --mirror")), [0, 0, 1, 3, 0]);
    site.assert_intact();
    site.ok("recall data@1 old");
    site.assert_same("first", "old");
    assert_eq!(site.json("versions data").as_array().unwrap().len(), 3);
}

#[test]
fn an_unchanged_file_is_read_only_with_rehash() {
    let site = Site::new().archived();
    let watcher = rustix::fs::inotify::init(rustix::fs::inotify::CreateFlags::NONBLOCK).unwrap();
    rustix::fs::inotify::add_watch(
        &watcher,
        site.path("src/a"),
        rustix::fs::inotify::WatchFlags::OPEN,
    )
    .unwrap();
    for (line, reads) in [
        ("archive src data", false),
        ("check src data", false),
        ("archive src data --rehash", true),
        ("check src data --rehash", true),
    ] {
        site.ok(line);
        assert_eq!(rustix::io::read(&watcher, &mut [0; 4096]).is_ok(), reads, "{line}");
    }
    assert_eq!(site.json("ls")[0]["version"], 1);
}

#[test]
fn a_change_that_keeps_size_and_mtime_is_noticed_and_a_touch_sends_nothing() {
    let site = Site::new().archived();
    site.sh("touch -r src/sub/c.log stamp; printf 0123456789 > src/sub/c.log; touch -r stamp src/sub/c.log; touch src/a");
    assert_eq!(counts(&site.json("archive src data")), [0, 2, 0, 1, 10]);
    site.assert_intact();
}

#[test]
fn under_puts_a_folder_below_a_prefix_and_mirrors_only_there() {
    let site = Site::new().archived();
    site.ok("archive src/sub data --under /runs/7/");
    site.sh("rm src/sub/b");
    site.ok("archive src/sub data --under runs/7 --mirror");
    assert_eq!(site.files("data"), ["a", "runs/7/c.log", "sub/b", "sub/c.log"]);
    site.ok("check src/sub data --under runs/7");
    site.sh("entail recall data out --prefix runs; cmp src/sub/c.log out/runs/7/c.log");
}

#[test]
fn excludes_are_in_gitignore_syntax_and_delete_nothing() {
    let site = Site::new().archived();
    ["x.log", "keep.log", "tmp/file", "sub/tmp", "top", "sub/top"]
        .iter()
        .for_each(|name| site.put(name, 1));
    site.sh(r"rm src/sub/c.log; printf '\xef\xbb\xbf*.log\r\n# note\r\n\r\n!keep.log\r\ntmp/\r\n' > rules");
    site.ok("archive src data --mirror --exclude-from rules --exclude /top");
    assert_eq!(site.files("data"), ["a", "keep.log", "sub/b", "sub/c.log", "sub/tmp", "sub/top"]);
}

#[test]
fn files_from_takes_only_what_is_listed() {
    let site = Site::new();
    ["a", "b", "sub/c", "sub/d", "whole/e", "new\nline"].iter().for_each(|name| site.put(name, 1));
    site.sh(r#"printf '\xef\xbb\xbf./a\r\n\r\n%s\r\nwhole/\r\n' "$PWD/src/sub/c" > list; echo missing > bad; echo ../a > outside"#);
    site.ok("archive src data --files-from list");
    site.sh(r"printf 'new\nline\0' | entail archive src data --files-from -");
    site.sh(r"printf 'a\rsub/c\r' | entail archive src data --files-from -");
    assert_eq!(site.files("data"), ["a", "new\\nline", "sub/c", "whole/e"]);
    site.fails("archive src data --files-from bad", "missing: No such file");
    site.fails("archive src data --files-from outside", "line 1");
}

#[test]
fn one_file_system_stays_out_of_a_mount() {
    let site = Site::new();
    site.sh("echo proc > list");
    site.ok("archive / data --files-from list --one-file-system")
        .says("skipped proc: it is another file system");
    assert_eq!(each(&site.json("ls data"), "path"), ["proc"]);
}

#[test]
fn a_dry_run_says_what_would_change_and_changes_nothing() {
    let fresh = Site::bare();
    fresh.put("a", 5);
    assert_eq!(counts(&fresh.json("archive src data --dry-run")), [1, 0, 0, 0, 5]);
    assert!(!fresh.path("home").exists());
    let site = Site::new().archived();
    let before = site.tape_bytes();
    site.sh("rm src/a; echo 1 > src/new; echo 2 > src/sub/b");
    site.ok("archive src data --dry-run --mirror").prints("delete a\nadd    new\nupdate sub/b\n");
    assert_eq!(site.json("recall data --dry-run")["estimate"]["mounts"], 2);
    assert_eq!((site.tape_bytes(), site.files("data").len()), (before, 3));
}

#[test]
fn a_mirror_of_an_empty_source_is_refused() {
    let site = Site::new().archived();
    site.sh("mkdir -p share/lost+found");
    site.fails("archive share data --mirror", "unmounted");
    site.assert_intact();
}

#[test]
fn check_passes_only_if_every_files_content_is_on_tape() {
    let site = Site::new().archived();
    site.sh("touch src/a; rm src/sub/b");
    site.ok("check src data").prints("All on tape: 2 files");
    site.sh("echo 1 > src/new; printf 0123456789 > src/sub/c.log; ln -s a src/link");
    let report = site.run("check src data --json").exits(1).json();
    assert_eq!(each(&report["not_on_tape"], "path"), ["link", "new", "sub/c.log"]);
    site.fails("check src typo", "no collection");
}

#[test]
fn a_home_inside_the_source_is_left_out() {
    let site = Site::new().archived();
    site.ok("archive . all").says("skipped home");
    assert_eq!(site.files("all"), ["src/a", "src/sub/b", "src/sub/c.log"]);
}

#[test]
fn a_recall_takes_a_prefix_or_globs() {
    let site = Site::new().archived();
    for (selection, expected) in
        [("--prefix sub", "sub/b\nsub/c.log\n"), ("--glob *.log --glob a", "a\nsub/c.log\n")]
    {
        site.ok(&format!("recall data out {selection}"));
        assert_eq!(site.sh("find out -type f -printf '%P\\n' | sort; rm -r out"), expected);
    }
    site.fails("recall data out --prefix su", "matches");
}

#[test]
fn a_few_files_are_placed_rightly_among_many_that_the_source_lacks() {
    let site = Site::new();
    site.sh(
        "mkdir src/{a,b,c}; touch src/{a,b,c}/{0000..2999}; entail archive src data; cp -a src all",
    );
    site.sh(
        "rm -r src/*; mkdir src/{a,c}; echo 1 > src/a/2500; echo 2 > src/b; echo 3 > src/c/2900",
    );
    let report = site.json("archive src data");
    assert_eq!(
        [&report["added_files"], &report["updated_files"], &report["deleted_files"]],
        [1, 2, 3000]
    );
    site.sh("rm -r all/b; cp -a src/. all; entail recall data out; diff -r all out");
}
