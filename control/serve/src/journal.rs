//! What the node remembers of waves and planners across a restart: one line of JSON for each change.
//!
//! A wave's own text never enters it, since that has keys and the ids of objects.

use std::{
    collections::VecDeque,
    io,
    path::{Path, PathBuf},
};

use entail_wave::{Failure, Outcome};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio_uring::fs::File;

use crate::at;

const FILE: &str = "journal.jsonl";
/// How many waves are remembered, beyond those that may be running.
pub const WAVES_KEPT: usize = 1024;
/// It is rewritten once it has grown by this much.
const GROWTH_BYTES: u64 = 1 << 20;
const OUTCOME_BYTES: usize = 64 << 10;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Epoch(u64),
    /// With no outcome, it was running, or its outcome was not one to keep.
    Wave {
        id: String,
        kind: String,
        outcome: Option<Outcome>,
    },
}

impl Record {
    /// Indexes name objects, and events are lost in a restart anyway.
    pub fn ended(id: &str, kind: &str, outcome: &Outcome) -> Option<Self> {
        let keep = matches!(kind, "write" | "label" | "import" | "export" | "dismount" | "park");
        let outcome = keep.then(|| outcome.clone());
        let record = Self::Wave { id: id.to_owned(), kind: kind.to_owned(), outcome };
        (keep && record.line().len() <= OUTCOME_BYTES).then_some(record)
    }

    pub fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("it is plain data");
        line.push(b'\n');
        line
    }
}

/// What a journal with this text remembers.
pub fn replay(text: &[u8]) -> Vec<Record> {
    Scribe::reading(text).records().collect()
}

type Synced = oneshot::Sender<Result<(), Failure>>;

pub(crate) struct Journal(mpsc::UnboundedSender<(Record, Option<Synced>)>);

impl Journal {
    /// Also returns the latest epoch, and the latest record of each wave, oldest first.
    pub async fn open(folder: &Path) -> Result<(Self, Vec<Record>), Failure> {
        let path = folder.join(FILE);
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            text => text.map_err(at(&path))?,
        };
        let mut scribe = Scribe { path, ..Scribe::reading(&text) };
        let (records, (sender, mut queue)) =
            (scribe.records().collect(), mpsc::unbounded_channel());
        tokio_uring::spawn(async move {
            while let Some((record, synced)) = queue.recv().await {
                let synced: Option<Synced> = synced;
                let written = scribe.append(record, synced.is_some()).await;
                synced.map(|synced| synced.send(written.map_err(at(&scribe.path))));
            }
        });
        Ok((Self(sender), records))
    }

    /// It may be lost.
    pub fn note(&self, record: Record) {
        self.0.send((record, None)).ok();
    }

    /// Returns once it is on disk.
    pub async fn commit(&self, record: Record) -> Result<(), Failure> {
        let (synced, done) = oneshot::channel();
        self.0.send((record, Some(synced))).ok();
        done.await.unwrap_or_else(|_| Err(Failure::cancelled()))
    }
}

#[derive(Default)]
struct Scribe {
    path: PathBuf,
    epoch: u64,
    waves: VecDeque<Record>,
    /// With its length, and the length at which it is rewritten.
    file: Option<(File, u64, u64)>,
}

impl Scribe {
    fn reading(text: &[u8]) -> Self {
        // A line that a crash tore was never acknowledged.
        let (mut scribe, lines) = (Self::default(), text.split(|&byte| byte == b'\n'));
        lines.filter_map(|line| serde_json::from_slice(line).ok()).for_each(|r| scribe.remember(r));
        scribe
    }

    fn remember(&mut self, record: Record) {
        match &record {
            Record::Epoch(epoch) => self.epoch = self.epoch.max(*epoch),
            Record::Wave { id, .. } => {
                self.waves.retain(|old| !matches!(old, Record::Wave { id: old, .. } if old == id));
                self.waves.push_back(record);
                self.waves.drain(..self.waves.len().saturating_sub(2 * WAVES_KEPT));
            }
        }
    }

    fn records(&self) -> impl Iterator<Item = Record> {
        [Record::Epoch(self.epoch)].into_iter().chain(self.waves.iter().cloned())
    }

    /// After any error, the next record starts a new file.
    async fn append(&mut self, record: Record, sync: bool) -> io::Result<()> {
        let line = record.line();
        self.remember(record);
        let Some((file, bytes, limit)) = self.file.take().filter(|(_, bytes, limit)| bytes < limit)
        else {
            return self.rewrite().await;
        };
        let end = bytes + line.len() as u64;
        file.write_all_at(line, bytes).await.0?;
        if sync {
            file.sync_data().await?;
        }
        self.file = Some((file, end, limit));
        Ok(())
    }

    async fn rewrite(&mut self) -> io::Result<()> {
        let records = Vec::from_iter(self.records());
        let text =
            crate::blocking(move || Vec::from_iter(records.iter().flat_map(Record::line))).await;
        let (draft, bytes) = (self.path.with_extension("new"), text.len() as u64);
        let file = File::create(&draft).await?;
        file.write_all_at(text, 0).await.0?;
        file.sync_all().await?;
        tokio_uring::fs::rename(&draft, &self.path).await?;
        File::open(self.path.parent().expect("it is in a folder")).await?.sync_all().await?;
        self.file = Some((file, bytes, bytes + bytes.max(GROWTH_BYTES)));
        Ok(())
    }
}
