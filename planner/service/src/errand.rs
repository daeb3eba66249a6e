//! Puts the planner's own objects on tape: runs, roots and records. They are striped like any content.

use std::sync::Arc;

use entail_api::{Result, Urgency, failed};
use entail_codec::{
    chunk::{Compression, MAX_OBJECT_BYTES, Part},
    root::Anchor,
};
use entail_wave::{Cancel, Outbox, TILE_BYTES};

use crate::{
    Shared,
    catalogue::{Kind, Owner, Record},
    records::OrderRecord,
    writer::{Group, Purpose},
};

pub struct Errand<'a> {
    shared: &'a Shared,
    group: &'a Group,
    collection: &'a str,
    outbox: Outbox,
    object_bytes: usize,
}

impl Shared {
    /// For an errand that is no part of a commit.
    pub fn group_for(&self, collection: &str) -> Result<Group> {
        let layout = self.layout(collection)?;
        self.link()?.writer.group(Purpose {
            layout,
            pages: None,
            urgency: Urgency::Prompt,
            hint: None,
        })
    }
}

impl<'a> Errand<'a> {
    pub fn start(shared: &'a Shared, group: &'a Group, collection: &'a str) -> Result<Self> {
        let staged = group.receiver(Owner { collection: collection.to_owned(), split: None });
        let inlet = shared.link()?.node.ingest(shared.store.lease()?, Compression::Off, staged)?;
        Ok(Self { shared, group, collection, outbox: Outbox::new(inlet.open()?), object_bytes: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(TILE_BYTES) {
            if self.object_bytes + piece.len() > MAX_OBJECT_BYTES as usize {
                self.outbox.end_object()?;
                self.object_bytes = 0;
            }
            self.outbox.write(piece)?;
            self.object_bytes += piece.len();
        }
        Ok(())
    }

    /// All that has been written since the last call.
    pub fn parts(&mut self) -> Result<Vec<Part>> {
        self.outbox.end_object()?;
        self.object_bytes = 0;
        Ok(self.outbox.drain()?)
    }

    /// An anchor is one chunk, so its tile is not staged before more is written, and by then the pass
    /// that takes the tile will know of it.
    pub fn anchor(&mut self, anchor: &Anchor) -> Result<()> {
        self.write(&entail_codec::encode(anchor))?;
        self.parts().map(|parts| self.group.list_anchors(parts))
    }

    /// Adds `more` to the records that are waiting, and returns them all once everything is verified on
    /// tape.
    pub fn finish(mut self, more: Option<Record>, cancel: &Cancel) -> Result<Vec<Record>> {
        let catalogue = &self.shared.store.catalogue;
        let mut records = catalogue.db().records_waiting(self.collection, OrderRecord::KIND)?;
        records.extend(more);
        if !records.is_empty() {
            self.write(&serde_json::to_vec(&records).map_err(failed)?)?;
            let parts = self.parts()?;
            catalogue
                .transaction(|db| parts.iter().try_for_each(|part| db.add_anchor(part, false)))?;
            self.anchor(&Anchor::Records { collection: self.collection.to_owned(), parts })?;
        }
        self.outbox.close()?;
        self.group.finish(cancel).map(|()| records)
    }
}

/// Puts a collection's waiting records on tape, and says how many there were.
pub fn flush(shared: &Arc<Shared>, collection: &str, cancel: &Cancel) -> Result<u64> {
    if shared.store.catalogue.db().records_waiting(collection, "")?.is_empty() {
        return Ok(0);
    }
    let group = shared.group_for(collection)?;
    let records = Errand::start(shared, &group, collection)?.finish(None, cancel)?;
    shared.store.catalogue.transaction(|db| db.note_taped(&records, collection))?;
    Ok(records.len() as u64)
}
