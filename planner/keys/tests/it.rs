use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use entail_api::Result;
use entail_codec::{
    Time,
    keys::{KeyTree, Leaf},
    order::{Hash, Order, SignedOrder, Terms},
};
use entail_keys::{Approver, Keyring, Share, Unlock};

const PASSPHRASE: &str = "caf\u{e9} on the corner";

struct Site {
    folder: tempfile::TempDir,
    ring: Keyring,
}

impl Site {
    fn plain() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ring = Keyring::create(&folder.path().join("home/keys/entail.key")).unwrap();
        Self { folder, ring }
    }

    fn wrapped() -> Self {
        let site = Self::plain();
        site.ring.protect(&PASSPHRASE.into()).unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    fn copy(&self, name: &str, removable: bool) -> PathBuf {
        self.ring.add_copy(&self.path(name), removable).unwrap().into()
    }

    fn order(&self, counters: impl IntoIterator<Item = u64>, by: Option<&Approver>) -> SignedOrder {
        let tree = self.ring.tree().unwrap();
        let terms = Terms {
            archive: tree.archive(),
            collection: "c".into(),
            authority: "a".into(),
            leaves: counters.into_iter().map(leaf).collect(),
        };
        let approvals = Vec::from_iter(by.map(|by| by.approve(Hash::of(&terms))));
        let (time, ordered_by, selection) = (Time::default(), String::new(), Hash([0; 32]));
        Order { terms, time, ordered_by, selection, files: 1, approvals }.sign(&tree.signer())
    }

    fn split(&self, name: &str) -> Vec<PathBuf> {
        let files = Vec::from_iter((1..=5).map(|number| self.path(&format!("{name}{number}"))));
        let mut keep = |shares: &[Share]| {
            files
                .iter()
                .zip(shares)
                .for_each(|(file, share)| fs::write(file, share.text()).unwrap());
            Ok(())
        };
        self.ring.split(3, 5, &mut keep).unwrap();
        files
    }

    fn by_shares(&self, files: &[PathBuf]) -> Result<Keyring> {
        let ring = Keyring::opened_by(self.ring.path(), Unlock::Shares(Share::load(files)?));
        ring.tree().map(|_| ring)
    }
}

fn leaf(counter: u64) -> Leaf {
    Leaf::new(7, counter)
}

fn open(path: &Path, passphrase: &str) -> Keyring {
    Keyring::opened_by(path, Unlock::Passphrase(passphrase.into()))
}

fn lives(path: &Path, counter: u64) -> bool {
    open(path, PASSPHRASE).tree().unwrap().is_live(leaf(counter))
}

#[track_caller]
fn refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it should be refused").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_wrapped_file_opens_only_with_its_passphrase() {
    let site = Site::plain();
    let (path, plain) = (site.ring.path(), fs::read(site.ring.path()).unwrap());
    refused(site.ring.protect(&"short".into()), "at least 8");
    site.ring.protect(&PASSPHRASE.into()).unwrap();
    let root = &plain[plain.len() - 32..];
    assert!(!fs::read(path).unwrap().windows(32).any(|window| window == root));

    let wrong = open(path, "another phrase");
    refused(wrong.tree(), "passphrase is wrong");
    assert_eq!(wrong.archive().unwrap(), KeyTree::from_bytes(&plain).unwrap().archive());
    assert_eq!(wrong.copies()[0].problem, None);
    open(path, "\u{feff}cafe\u{301} on the corner\r\n").export_plain(&site.path("plain")).unwrap();
    assert_eq!(fs::read(site.path("plain")).unwrap(), plain);
}

#[test]
fn custody_needs_wrapping_and_a_copy_outside_the_home() {
    let site = Site::plain();
    refused(site.ring.check_custody(), "'entail key protect', then 'entail key copy");
    refused(site.ring.add_copy(&site.path("home/spare"), false), "lost with the home");
    let copy = site.copy("disk/", false);
    refused(site.ring.check_custody(), "entail key protect");
    site.ring.protect(&PASSPHRASE.into()).unwrap();
    site.ring.check_custody().unwrap();
    assert!(Keyring::at(&copy).summary().unwrap().wrapped);

    fs::remove_file(&copy).unwrap();
    refused(site.ring.check_custody(), "cannot be read");
    fs::remove_file(site.copy("stick/key", true)).unwrap();
    site.ring.check_custody().unwrap();
}

#[test]
fn a_copy_that_was_away_is_pending_until_it_catches_up() {
    let site = Site::wrapped();
    let (near, far) = (site.copy("near/key", false), site.copy("far/key", true));
    let (first, second) = (site.order([1], None), site.order([2], None));
    assert_eq!(site.ring.pending(&first).unwrap().len(), 3);
    site.ring.destroy(&first).unwrap();
    fs::rename(site.path("far"), site.path("safe")).unwrap();
    fs::write(site.path("near/key.entail-new"), "left by a kill").unwrap();
    site.ring.destroy(&second).unwrap();

    assert!(!lives(&near, 2) && lives(&near, 3) && !site.path("near/key.entail-new").exists());
    assert!(site.ring.pending(&first).unwrap().is_empty());
    assert_eq!(site.ring.pending(&second).unwrap(), [far.to_str().unwrap()]);
    assert!(site.ring.copies()[2].problem.is_some());
    fs::rename(site.path("safe"), site.path("far")).unwrap();
    assert!(site.ring.pending(&second).unwrap().is_empty());
    assert!(!lives(&far, 2));
}

#[test]
fn a_stale_file_is_corrected_by_a_later_copy() {
    let site = Site::wrapped();
    site.copy("disk/key", false);
    let (path, old) = (site.ring.path(), fs::read(site.ring.path()).unwrap());
    site.ring.destroy(&site.order([1], None)).unwrap();
    site.ring.protect(&"a later phrase".into()).unwrap();
    fs::write(path, old).unwrap();
    assert!(!open(path, "a later phrase").tree().unwrap().is_live(leaf(1)));
    assert!(site.ring.copies().iter().all(|copy| copy.problem.is_none()));
    refused(open(path, PASSPHRASE).tree(), "wrong");
}

#[test]
fn processes_see_and_keep_what_each_other_destroyed() {
    let site = Site::plain();
    site.copy("disk/key", false);
    std::thread::scope(|scope| {
        for counter in 0..8 {
            let (order, path) = (site.order([counter], None), site.ring.path());
            scope.spawn(move || Keyring::at(path).destroy(&order).unwrap());
        }
    });
    let tree = site.ring.tree().unwrap();
    assert!((0..9).all(|counter| tree.is_live(leaf(counter)) == (counter == 8)));
}

#[test]
fn other_files_are_neither_overwritten_nor_merged() {
    let (site, other) = (Site::plain(), Site::plain());
    refused(site.ring.add_copy(other.ring.path(), false), "another archive");
    refused(site.ring.copy_to(other.ring.path()), "already");
    refused(site.ring.destroy(&other.order([1], None)), "not signed by this archive");

    let copy = site.copy("disk/key", false);
    let mut impostor =
        KeyTree::new(site.ring.archive().unwrap(), entail_codec::keys::Secret([1; 32]));
    impostor.destroy(&[leaf(5)].into_iter().collect());
    for bytes in [fs::read(other.ring.path()).unwrap(), impostor.to_bytes().to_vec()] {
        fs::write(&copy, &bytes).unwrap();
        let order = site.order([1], None);
        site.ring.destroy(&order).unwrap();
        assert_eq!(site.ring.pending(&order).unwrap().len(), 1);
        assert_eq!(fs::read(&copy).unwrap(), bytes);
        assert!(lives(site.ring.path(), 5));
    }
}

#[test]
fn shares_open_the_file_until_it_is_reshared() {
    let site = Site::wrapped();
    let old = site.split("old");
    site.by_shares(&old[2..]).unwrap().protect(&"a later phrase".into()).unwrap();
    open(site.ring.path(), "a later phrase").tree().unwrap();
    refused(site.by_shares(&[old[0].clone(), old[1].clone(), old[0].clone()]), "3 different");

    let new = site.split("new");
    refused(site.by_shares(&old), "before a reshare");
    refused(site.by_shares(&[new[0].clone(), new[1].clone(), old[2].clone()]), "old3");

    let text = |at: usize| fs::read_to_string(&new[at]).unwrap();
    let retyped = text(0).split_once('\n').unwrap().1.to_uppercase().replace('0', "O");
    fs::write(&new[0], retyped.replace(' ', "-")).unwrap();
    let wide = format!("\u{feff}{}", text(1).replace('\n', "\r\n"));
    fs::write(&new[1], Vec::from_iter(wide.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    site.by_shares(&new[..3]).unwrap();

    let mut slip = text(2).trim_end().to_owned();
    let last = slip.pop();
    slip.push(if last == Some('7') { '8' } else { '7' });
    fs::write(&new[2], slip).unwrap();
    refused(site.by_shares(&new[..3]), "new3: the share fails its checksum");
}

#[test]
fn each_holder_demands_an_enrolled_approver() {
    let site = Site::wrapped();
    let copy = site.copy("disk/key", false);
    let [first, second] =
        ["first", "second"].map(|name| Approver::create(&site.path(name)).unwrap());
    site.ring.check_order(&site.order([1], None), false).unwrap();
    refused(site.ring.check_order(&site.order([1], Some(&first)), true), "none is enrolled");
    site.ring.set_approver(first.public_key(), true, &[]).unwrap();

    let holder = open(&copy, PASSPHRASE);
    refused(holder.destroy(&site.order([1], None)), "needs an approver's signature");
    refused(holder.destroy(&site.order([1], Some(&second))), "not an enrolled approver");
    holder.destroy(&site.order([1], Some(&Approver::load(&site.path("first")).unwrap()))).unwrap();
    assert!(!lives(site.ring.path(), 1));

    let key = second.public_key();
    let consent =
        |by: &Approver, enrol| [by.approve(site.ring.approver_terms(key, enrol).unwrap())];
    refused(site.ring.set_approver(key, true, &consent(&second, true)), "not an enrolled");
    let once = consent(&first, true);
    site.ring.set_approver(key, true, &once).unwrap();
    site.ring.set_approver(key, false, &consent(&first, false)).unwrap();
    refused(site.ring.set_approver(key, true, &once), "other terms");
}

#[test]
fn twenty_thousand_scattered_leaves_are_destroyed_quickly() {
    let site = Site::wrapped();
    let copy = site.copy("disk/key", false);
    let order = site.order((0..20_000).map(|counter| counter * 16), None);
    let started = Instant::now();
    site.ring.destroy(&order).unwrap();
    let took = started.elapsed();
    println!("{took:?}, {} bytes", fs::metadata(&copy).unwrap().len());
    assert!(!lives(&copy, 319_984) && lives(&copy, 319_985));
    assert!(took < Duration::from_secs(10), "{took:?}");
}
