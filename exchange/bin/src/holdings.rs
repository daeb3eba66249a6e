//! What a collection holds, from the catalogue alone. A version can be listed only once it is verified on
//! tape.

use std::collections::HashMap;

use anyhow::{bail, ensure};
use entail_api::{At, CollectionName, Name, Result, Selector, Source, Urgency, VersionRef, Want};
use entail_client::Client;
use entail_codec::entry::{Entry, EntryPath};

use crate::{Key, Object, key};

pub struct Holdings {
    collection: CollectionName,
    entries: HashMap<EntryPath, Entry>,
}

pub fn head(collection: &CollectionName) -> Source {
    Source::Version(VersionRef { collection: collection.clone(), at: At::Name(Name::default()) })
}

impl Holdings {
    fn new(
        collection: &CollectionName,
        entries: impl Iterator<Item = Result<Entry>>,
    ) -> Result<Self> {
        let files =
            entries.filter(|entry| entry.as_ref().map_or(true, |it| it.content().is_some()));
        let entries = files.map(|entry| entry.map(|entry| (entry.path.clone(), entry)));
        Ok(Self { collection: collection.clone(), entries: entries.collect::<Result<_>>()? })
    }

    pub fn for_reading(client: Client<'_>, collection: &CollectionName) -> Result<Self> {
        let objects = Selector::within(EntryPath(key::FOLDER.into()));
        Self::new(collection, client.planner.entries(&head(collection), &objects)?.1)
    }

    /// The collection need not exist.
    pub fn for_writing(client: Client<'_>, collection: &CollectionName) -> Result<Self> {
        let folder = &EntryPath(key::FOLDER.into());
        let known = client.planner.known(&collection.clone().into(), folder, folder)?;
        let committed = known.map(|known| Ok(known?.committed.map(|(_, entry)| entry)));
        Self::new(collection, committed.filter_map(Result::transpose))
    }

    /// An error if it has something else under that key.
    pub fn has(&self, object: &Object) -> anyhow::Result<bool> {
        let (Object { key, bytes }, collection) = (object, &self.collection);
        let Some(content) = self.entries.get(&key.path()).and_then(Entry::content) else {
            return Ok(false);
        };
        if content.sha256 != key.sha256 {
            bail!("the collection {collection} has other content under {key}");
        }
        ensure!(content.size == *bytes, "{key} has {} bytes, not {bytes}", content.size);
        Ok(true)
    }

    pub fn demand(&self, object: &Object) -> anyhow::Result<()> {
        ensure!(
            self.has(object)?,
            "the collection {} does not have {}",
            self.collection,
            object.key
        );
        Ok(())
    }

    /// Why each of `objects` that could not be recalled could not. It mounts nothing.
    pub fn faults<'a>(
        &self,
        client: Client<'_>,
        objects: impl Iterator<Item = &'a Object>,
    ) -> Result<HashMap<&'a Object, String>> {
        let (mut faults, mut held) = (HashMap::new(), Vec::new());
        for object in objects {
            match self.demand(object) {
                Ok(()) => held.push(object),
                Err(fault) => drop(faults.insert(object, fault.to_string())),
            }
        }
        let want = |(key, tag): (&Key, u32)| Want::of(tag, self.entries.get(&key.path())?);
        let mut recall = client.planner.recall(&head(&self.collection), Urgency::Prompt)?;
        recall.shun_damage();
        let mut wants = held.iter().map(|object| &object.key).zip(0..).filter_map(want);
        for lost in recall.foresee(&mut wants)? {
            let object = held[lost.tag as usize];
            faults.insert(object, format!("{} could not be recalled: {}", object.key, lost.reason));
        }
        Ok(faults)
    }
}
