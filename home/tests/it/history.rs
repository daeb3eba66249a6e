//! Random branches, commits, merges, tags, expiries and redactions, against a simple model.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use entail_api::{
    Error, Result,
    verbs::{self, Change, Diff, Flush, Gc, Merge, OpenBranch, Redact, Tag, Verb, Versions},
};
use entail_client::{ArchiveOptions, Client, Progress};
use entail_wave::Cancel;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IteratorRandom};
use serde_json::{Value, json};

use crate::rig::{COLLECTION, Files, Rig, assert_same, request};

#[derive(Default)]
struct Model {
    versions: BTreeMap<u64, Files>,
    /// Each version, and all that it was made from.
    ancestry: BTreeMap<u64, BTreeSet<u64>>,
    heads: BTreeMap<String, u64>,
    tagged: BTreeSet<u64>,
}

fn at(version: impl std::fmt::Display) -> String {
    format!("{COLLECTION}@{version}")
}

fn changes(from: &Files, to: &Files) -> BTreeMap<String, Change> {
    let change = |path: &String| match (from.get(path), to.get(path)) {
        (None, _) => Some((path.clone(), Change::Added)),
        (_, None) => Some((path.clone(), Change::Deleted)),
        (old, new) => (old != new).then(|| (path.clone(), Change::Modified)),
    };
    from.keys().chain(to.keys()).filter_map(change).collect()
}

fn ask<V: Verb>(rig: &Rig, fields: Value) -> Result<V::Reply> {
    rig.try_ask(request::<V>(fields))
}

impl Model {
    fn add(&mut self, number: u64, branch: &str, parents: &[u64], files: Files) {
        assert!(self.ancestry.keys().all(|&other| other < number));
        let ancestry = parents
            .iter()
            .flat_map(|parent| &self.ancestry[parent])
            .copied()
            .chain([number])
            .collect();
        self.ancestry.insert(number, ancestry);
        self.versions.insert(number, files);
        self.heads.insert(branch.to_owned(), number);
    }

    /// Makes `path` the only file of its folder. No content is ever written twice.
    fn commit(
        &mut self,
        rig: &Rig,
        branch: &str,
        parent: Option<u64>,
        path: &str,
        content: Vec<u8>,
    ) {
        let (folder, head) = (rig.scratch(), self.heads.get(branch).copied());
        let base = parent.or(head);
        let mut files = base.map(|base| self.versions[&base].clone()).unwrap_or_default();
        let (name, leaf) = path.split_once('/').unwrap();
        fs::write(folder.path().join(leaf), &content).unwrap();
        files.retain(|other, _| !other.starts_with(&format!("{name}/")));
        files.insert(path.into(), content);
        let mut options = ArchiveOptions {
            mirror: true,
            parent,
            branch: branch.parse().unwrap(),
            holder: Some("tester".into()),
            ..Default::default()
        };
        options.scope.under = entail_api::parse_path(name.as_bytes()).unwrap();
        match rig.as_client(|client| {
            entail_client::archive(client, folder.path(), &COLLECTION.parse()?, &options)
        }) {
            Ok(report) => {
                assert_eq!(base, head);
                self.add(report.version.unwrap().version, branch, base.as_slice(), files);
            }
            Err(Error::Conflict(lost)) => {
                assert_eq!((Some(lost.head), base != head), (head, true));
                let moved = changes(&self.versions[&base.unwrap()], &self.versions[&lost.head]);
                assert!(!moved.contains_key(path) || lost.paths.iter().any(|named| named == path));
                self.add(lost.kept_as, &lost.kept_on, base.as_slice(), files);
            }
            Err(other) => panic!("{other}"),
        }
    }

    fn merge(&mut self, rig: &Rig, branch: &str) {
        let (ours, theirs) = (self.heads["main"], self.heads[branch]);
        let base = *self.ancestry[&ours].intersection(&self.ancestry[&theirs]).last().unwrap();
        let merged = ask::<Merge>(rig, json!({ "from": at(branch) }));
        let [ours_changed, theirs_changed] =
            [ours, theirs].map(|side| changes(&self.versions[&base], &self.versions[&side]));
        let differ =
            |path: &&String| self.versions[&ours].get(*path) != self.versions[&theirs].get(*path);
        let conflicts = Vec::from_iter(
            theirs_changed.keys().filter(|path| ours_changed.contains_key(*path)).filter(differ),
        );
        let mut files = self.versions[&ours].clone();
        for path in theirs_changed.keys() {
            files.remove(path);
            files.extend(
                self.versions[&theirs].get(path).map(|bytes| (path.clone(), bytes.clone())),
            );
        }
        match merged {
            Err(Error::Conflict(conflict)) => {
                assert_eq!(Vec::from_iter(&conflict.paths), conflicts)
            }
            Ok(merged) if merged.version.version == ours => {
                assert_eq!((conflicts.len(), &files), (0, &self.versions[&ours]))
            }
            merged => {
                assert_eq!(conflicts.len(), 0);
                self.add(merged.unwrap().version.version, "main", &[ours, theirs], files);
            }
        }
    }

    fn check(&self, rig: &Rig, from: u64, to: u64) {
        assert_same(&rig.recall(&at(to)).1, &self.versions[&to]);
        let found = ask::<Diff>(rig, json!({ "from": at(from), "to": at(to) })).unwrap().changes;
        let files = found.into_iter().filter(|change| change.path.ends_with("file"));
        assert_eq!(
            BTreeMap::from_iter(files.map(|file| (file.path, file.change))),
            changes(&self.versions[&from], &self.versions[&to])
        );
    }
}

#[test]
fn random_histories_hold_what_the_model_says() {
    for seed in 0..4 {
        eprintln!("seed {seed}");
        let (mut rig, mut model, random) =
            (Rig::new(), Model::default(), &mut SmallRng::seed_from_u64(seed));
        model.commit(&rig, "main", None, "first/file", vec![1]);
        for step in 0..60 {
            let branch = model.heads.keys().choose(random).unwrap().clone();
            let [one, other] = [(); 2].map(|()| *model.versions.keys().choose(random).unwrap());
            let (path, content) = (
                format!("{}/{}-file", random.random_range(0..8), random.random_range(0..2)),
                format!("step {step}").into_bytes(),
            );
            let choice = random.random_range(0..20);
            eprintln!("step {step}: {choice} on {branch}, {path}, versions {one} and {other}");
            match choice {
                0..9 => model.commit(&rig, &branch, None, &path, content),
                9 => model.commit(
                    &rig,
                    "main",
                    model.ancestry[&model.heads["main"]].iter().copied().choose(random),
                    &path,
                    content,
                ),
                10..12 => {
                    ask::<OpenBranch>(
                        &rig,
                        json!({ "from": at(one), "name": format!("b{step}"), "holder": "tester" }),
                    )
                    .unwrap();
                    model.heads.insert(format!("b{step}"), one);
                }
                12..16 if branch != "main" => model.merge(&rig, &branch),
                16 => {
                    ask::<Tag>(&rig, json!({ "version": at(one), "name": format!("t{step}") }))
                        .unwrap();
                    model.tagged.insert(one);
                }
                17 if model.versions.values().any(|files| files.contains_key(&path)) => {
                    ask::<Redact>(&rig, json!({ "collection": COLLECTION, "pick": { "prefix": path }, "authority": "a test", "yes": true })).unwrap();
                    model.versions.values_mut().for_each(|files| drop(files.remove(&path)));
                }
                18 => {
                    rig.ask(Flush {});
                    assert_eq!(rig.rescue(false).problems, [""; 0]);
                }
                _ => {}
            }
            model.check(&rig, one, other);
        }
        rig.configure(json!({ "retention": "last:1" }));
        assert_ne!(rig.ask(Gc { collection: None, dry_run: false }).expired.len(), 0);
        rig.ask(verbs::Repack { sparse: Some(100), ..Default::default() });
        for version in ask::<Versions>(&rig, json!({ "collection": COLLECTION })).unwrap().0 {
            let number = version.version;
            let is_named =
                model.tagged.contains(&number) || model.heads.values().any(|&head| head == number);
            assert!(!(version.expired && is_named));
            (!version.expired).then(|| model.check(&rig, model.heads["main"], number));
        }
    }
}

#[test]
fn two_hundred_producers_on_branches_of_their_own_all_commit() {
    let rig = Rig::new();
    rig.put("first", 1);
    rig.archive();
    (0..200).for_each(|number| rig.put(&format!("{number}/file"), 1000));
    let (session, cancel) = (rig.session(), Cancel::default());
    let (planner, source, call) = (&session.planner, &rig.source, &entail_client::call(&cancel));
    let produce = |number: usize| -> Result<()> {
        let branch = format!("p{number}");
        verbs::ask(
            planner,
            &request::<OpenBranch>(json!({ "from": at(1), "name": branch })),
            call,
        )?;
        let mut options = ArchiveOptions { branch: branch.parse()?, ..Default::default() };
        options.scope.under = entail_api::parse_path(number.to_string().as_bytes())?;
        let client = Client { planner, progress: &Progress::default(), cancel: &cancel };
        entail_client::archive(
            client,
            &source.join(number.to_string()),
            &COLLECTION.parse()?,
            &options,
        )?;
        verbs::ask(planner, &request::<Merge>(json!({ "from": at(branch) })), call).map(drop)
    };
    std::thread::scope(|scope| {
        (0..200).for_each(|number| drop(scope.spawn(move || produce(number).unwrap())))
    });
    drop(session);
    rig.assert_intact();
}
