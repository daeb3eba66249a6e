//! The ledger: all that is known of Purposes and their work, under one lock.
//!
//! A check and its charge happen under that lock, so racing callers cannot pass a cap together. The
//! change is then [committed](Ledger::commit) before anything is disclosed. Callers that arrive while one
//! commit is on its way to disk share the next.

use std::{collections::HashMap, marker::PhantomData, sync::Arc};

use entail_api::{
    Result,
    receipt::Checkpoint,
    verbs::{Board, Locus, Pledged},
};
use entail_codec::{
    entry::SealedEntry,
    keys::{KeyTree, Leaf, Lease},
    order::Hash,
};
use entail_policy::Calibration;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    coverage::{Seen, Unit},
    jobs::{Ended, Job},
    purposes::{Account, Charter},
    receipts::{Filed, Unsealed},
    residency::Residence,
    table::Table,
};
use crate::{
    Store,
    catalogue::LedgerRow,
    derive::{Duty, Manifest, Outcome, Recipe, Trials},
    store::{damaged, seal, unseal},
};

/// A value under a key of its own, which an order can destroy.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Sealed<T>(#[serde(with = "hex")] Vec<u8>, #[serde(skip)] PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Sealed<T> {
    pub fn new(lease: &mut Lease, value: &T) -> Result<Self> {
        Ok(Self(seal(lease, 0, value)?.1, PhantomData))
    }

    /// `None` if its key has been destroyed.
    pub fn open(&self, tree: &KeyTree) -> Result<Option<T>> {
        unseal(tree, &self.0)
    }

    pub fn leaf(&self) -> Result<Leaf> {
        Ok(entail_codec::decode::<SealedEntry<'_>>(&self.0).map_err(damaged)?.leaf)
    }
}

macro_rules! tables {
    ($($(#[$doc:meta])* $table:ident: $row:ty $(, by $owner:ident)?;)*) => {
        pub struct Book {
            $($(#[$doc])* pub $table: Table<$row>,)*
            store: Arc<Store>,
            /// How many times it has been locked.
            turns: u64,
            /// With the tree that it came from.
            lease: Option<(Arc<KeyTree>, Lease)>,
            /// What `units` holds, by collection and name.
            pub unit_numbers: Option<(Arc<KeyTree>, HashMap<(String, String), u64>)>,
            /// Changes with `shelved`.
            pub shelf_changes: u64,
            /// For each Purpose: a second, and its calls in that.
            pub rates: HashMap<String, (i64, u64)>,
        }

        impl Book {
            fn new(store: &Arc<Store>) -> Self {
                let (turns, lease, unit_numbers, shelf_changes, rates) = Default::default();
                Self {
                    $($table: Table::new(store, stringify!($table), |_row| [$(_row.$owner.as_str(),)? ""][0]),)*
                    store: store.clone(), turns, lease, unit_numbers, shelf_changes, rates,
                }
            }

            fn take_changes(&mut self) -> Vec<LedgerRow> {
                let mut rows = Vec::new();
                $(self.$table.take_changes(&mut rows);)*
                rows
            }

            fn settle(&mut self, rows: &[LedgerRow], written: bool) {
                $(self.$table.settle(rows, written);)*
            }
        }
    };
}

// A table that has only one row names it "".
tables! {
    /// With how many times it has changed, so that no approval of a change counts twice.
    board: (Board, u64);
    purposes: Charter;
    accounts: Account;
    pledges: Pledged;
    loci: Locus;
    /// By point: the points that it is revoked below, or `None` for anywhere.
    revoked: Vec<Option<Hash>>;
    /// When the catalogue last came back from a backup, in Unix microseconds.
    restored: i64;
    seen: Seen;
    /// By number.
    units: Unit;
    /// Those that have been charged to a Purpose's differencing budget.
    questions: ();
    jobs: Job;
    ended: Ended;
    residences: Residence;
    /// The xorbs that are whole on a shelf, by library and file.
    shelved: ();
    calibration: Calibration;
    receipts: Filed, by purpose;
    /// The receipts of the open epoch.
    unsealed: Unsealed;
    checkpoint: Checkpoint;
    recipes: Recipe;
    outcomes: Outcome;
    manifests: Manifest;
    trials: Trials;
    tasks: Duty;
}

impl Book {
    pub fn seal<T: Serialize + DeserializeOwned>(&mut self, value: &T) -> Result<Sealed<T>> {
        let tree = self.store.keys()?;
        // An order may have taken some of an older lease.
        let kept = self.lease.take().filter(|(from, _)| Arc::ptr_eq(from, &tree));
        let lease = kept.map_or_else(|| self.store.lease(), |(_, lease)| Ok(lease))?;
        Sealed::new(&mut self.lease.insert((tree, lease)).1, value)
    }
}

pub struct Ledger {
    store: Arc<Store>,
    book: Mutex<Book>,
    /// The last turn whose changes are on disk, and whether more are on their way.
    written: Mutex<(u64, bool)>,
    has_written: Condvar,
    /// With the book: some job or residency has changed its state.
    pub news: Condvar,
}

impl Ledger {
    pub fn new(store: &Arc<Store>) -> Self {
        let (written, has_written, news) = Default::default();
        Self {
            store: store.clone(),
            book: Mutex::new(Book::new(store)),
            written,
            has_written,
            news,
        }
    }

    /// The caller must not be holding the catalogue. What it changes is written by the next commit.
    pub fn book(&self) -> MutexGuard<'_, Book> {
        let mut book = self.book.lock();
        book.turns += 1;
        book
    }

    /// Returns once every change so far is on disk.
    pub fn commit(&self) -> Result<()> {
        let own = self.book().turns;
        let mut written = self.written.lock();
        self.has_written.wait_while(&mut written, |(turn, busy)| *busy && *turn < own);
        if written.0 >= own {
            return Ok(());
        }
        written.1 = true;
        drop(written);
        let mut book = self.book();
        let (turn, rows) = (book.turns, book.take_changes());
        drop(book);
        let write = || self.store.catalogue.transaction(|db| db.write_ledger(&rows));
        let result = if rows.is_empty() { Ok(()) } else { write() };
        self.book().settle(&rows, result.is_ok());
        let mut written = self.written.lock();
        *written = (if result.is_ok() { turn } else { written.0 }, false);
        self.has_written.notify_all();
        result
    }

    /// Changes the book, and commits.
    pub fn change<T>(&self, change: impl FnOnce(&mut Book) -> Result<T>) -> Result<T> {
        let value = change(&mut self.book())?;
        self.commit().map(|()| value)
    }
}
