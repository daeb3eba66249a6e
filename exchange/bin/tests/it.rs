use std::path::Path;

use entail_bin::{
    Key, Object, Pointer,
    pdf::text_kept,
    wrapper::{Description, claims, fresh, patch},
};
use proptest::{prelude::*, test_runner::RngSeed};

fn pointer() -> Pointer {
    let object = |fill, bytes| Object { key: Key::new([fill; 32], Path::new("a.PDF")), bytes };
    Pointer { working: object(0x11, 70), source: object(0x2e, 100) }
}

/// Patches, and returns what was added, which must be one run of whole lines.
#[track_caller]
fn added(old: &[u8]) -> String {
    let shown = old.escape_ascii().to_string();
    let new = patch(old, &pointer()).unwrap_or_else(|error| panic!("{shown}: {error:#}"));
    assert_eq!(claims(&new).unwrap().pointer, Some(pointer()), "{shown}");
    assert_eq!(patch(&new, &pointer()).unwrap(), new, "{shown}");
    let starts_line = |at: &usize| {
        matches!(&old[..*at], [] | [0xef, 0xbb, 0xbf] | [.., b'\n'])
            || old[*at - 1] == b'\r' && old.get(*at) != Some(&b'\n')
    };
    let fits = |at: &usize| new.starts_with(&old[..*at]) && new.ends_with(&old[*at..]);
    let at = (0..=old.len()).filter(starts_line).find(fits).expect(&shown);
    String::from_utf8(new[at..at + new.len() - old.len()].into()).unwrap()
}

const LAYOUTS: [&str; 21] = [
    "",
    "# No front matter\n\n---\nbinary_key: in the body\n",
    "no final line feed",
    "---\n---\n",
    "\n--- \n# only a comment\n...\nbody",
    "---\ntitle: 'It''s: #1'   # why\nfetched_at: 2026-08-01T00:00:00Z\n---",
    "---\n  indented: true\n  list:\n  - a\n---\n",
    "---\nsummary: |+\n  kept\n\n\n---\n",
    "---\nsummary: >\n  binary_asset:\n    binary_key: no\n---\n",
    "---\nsha256: of the text\nother:\n  binary_asset:\n    optimized: maybe\n---\n",
    "---\nbinary_asset:\n    size_bytes: 100\n    deep:\n      - x: {y: 1}\n\n# next\nz: 1\n---\n",
    "---\n\"binary_asset\" :  # note\n  note: |+\n    kept\n    # not a comment\n\nz: 1\n---\n",
    "---\nbinary_asset:\n  source_bytes: '100'\n  quoted: \"over\n    lines\"\n---\n",
    "---\nbinary_asset:\nz: 1\n---\n",
    "---\nbinary_asset: null\n---\n",
    "---\nbinary_asset: true\n---\n",
    "---\nbinary_asset: {size_bytes: 100}\n---\n",
    "---\nbinary_asset: {\n  size_bytes: 100\n  }\n---\n",
    "---\nbinary_asset: &shared\n  a: 1\nmirror: *shared\n---\n",
    "---\nbinary_asset:\n- one\n- two\n---\n",
    "---\n{\n  \"title\": \"JSON\"\n}\n---\n",
];

#[test]
fn a_patch_only_adds_lines_whatever_the_layout() {
    for layout in LAYOUTS {
        let plain = added(layout.as_bytes());
        assert_eq!(added(format!("\u{feff}{layout}").as_bytes()), plain, "{layout}");
        for ending in ["\r\n", "\r"].into_iter().filter(|_| layout.contains('\n')) {
            let lines = added(layout.replace('\n', ending).as_bytes());
            assert_eq!(lines, plain.replace('\n', ending), "{layout}");
        }
    }
    added(b"---\ntitle: caf\xe9\n---\n\xff\x00");
}

#[test]
fn the_publishers_keys_keep_their_meaning() {
    let (working, source) = ("11".repeat(32), "2e".repeat(32));
    let head = format!("---\nbinary_asset:\n   sha256: {source}\n   size_bytes: 100\n");
    let tail = "\n# Ours\ntags: [a]\n---\nBody\n";
    let lines = format!(
        "   binary_key: bin/11/{working}.pdf\n   binary_sha256: \"{working}\"\n   binary_bytes: 70
   source_sha256: \"{source}\"\n   source_bytes: 100\n   optimized: true
   optimized_sha256: \"{working}\"\n   optimized_bytes: 70\n"
    );
    let patched = patch(format!("{head}{tail}").as_bytes(), &pointer()).unwrap();
    assert_eq!(String::from_utf8(patched).unwrap(), format!("{head}{lines}{tail}"));
    let sparse =
        format!("{head}   binary_key: bin/11/{working}.pdf\n   optimized_bytes: 70\n{tail}");
    assert_eq!(claims(sparse.as_bytes()).unwrap().pointer, Some(pointer()));
}

#[test]
fn what_cannot_be_patched_is_refused_by_cause() {
    let other = Pointer { working: pointer().source, ..pointer() };
    for (text, words) in [
        ("---\na: 1\ntitle: a: b\n---\n", "line 3"),
        ("---\ntitle: a\n", "no closing"),
        ("---\n- a\n---\n", "not a mapping"),
        ("---\n{a: 1}\n---\n", "a field on each line"),
        ("+++\na = 1\n+++\n", "TOML"),
        ("---\nbinary_asset:\n  binary_bytes: 5\n---\n", "binary_bytes already"),
        ("---\nbinary_asset:\n  a: 1\nbinary_asset:\n  b: 1\n---\n", "twice"),
        ("---\nbinary_key: ../../etc/passwd\n---\n", "not of the form"),
        (&fresh("a.pdf", &Description::default(), &other), "other content"),
        (&format!("---\na: {}{}\n---\n", "[".repeat(100), "]".repeat(100)), "nested"),
        (&format!("---\n{}---\n", "# padding\n".repeat(110_000)), "1 MiB"),
    ] {
        let error = format!("{:#}", patch(text.as_bytes(), &pointer()).unwrap_err());
        assert!(error.contains(words), "{words}: {error}");
    }
    assert!(patch(b"\xff\xfe-\0", &pointer()).unwrap_err().to_string().contains("UTF-8"));
}

#[test]
fn extracted_text_stays_text() {
    let text = "```\n<script>\x1b[2J\n---\n````x\x0cnext page".into();
    let wrapper = fresh("a.pdf", &Description { text, ..Description::default() }, &pointer());
    assert!(
        wrapper.ends_with("---\n\n`````text\n```\n<script>[2J\n---\n````x\nnext page\n`````\n")
    );
}

#[test]
fn text_counts_as_kept_only_if_it_is_the_same_characters() {
    assert_eq!(text_kept("ﬁne café", "fine\ncafe\u{301}"), 1.0);
    assert_eq!(text_kept("aaab", "aab"), 0.75);
    assert_eq!(text_kept("日本語a", "⽇xya"), 0.5);
}

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_name_reads_back_from_a_new_wrapper(name in "x(?s:.{0,8}|[\"'#:\\\\\n\u{85}\u{2028} -]{0,8})x") {
        let description = Description { title: Some(name.clone()), ..Description::default() };
        let read = claims(fresh(&name, &description, &pointer()).as_bytes()).unwrap();
        prop_assert_eq!((read.filename, read.pointer), (Some(name), Some(pointer())));
    }

    #[test]
    fn a_damaged_wrapper_is_patched_soundly_or_refused(
        layout in 0..LAYOUTS.len(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[-:#&*|>{}\\[\\]'\"? \t\r\né]{1,3}"), 1..4),
    ) {
        let mut text = LAYOUTS[layout].as_bytes().to_vec();
        for (at, noise) in edits {
            let at = at.index(text.len() + 1);
            text.splice(at..at, noise.bytes());
        }
        if patch(&text, &pointer()).is_ok() {
            added(&text);
        }
    }
}
