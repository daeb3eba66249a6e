//! One kind of the ledger's rows: read from the catalogue when first wanted, and changed in memory.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use entail_api::{Result, failed};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Store, catalogue::LedgerRow};

/// After this many lookups of rows that do not exist, it pays to learn which do.
const MISSES: usize = 64;
const ROWS_CACHED: usize = 100_000;

pub struct Table<T> {
    store: Arc<Store>,
    kind: &'static str,
    owner: fn(&T) -> &str,
    rows: BTreeMap<String, T>,
    /// Whether `rows` has them all.
    whole: bool,
    changed: BTreeSet<String>,
    /// Removed, and perhaps still in the catalogue.
    gone: BTreeSet<String>,
    misses: usize,
    /// The hashes of all names.
    names: Option<HashSet<u64>>,
    hasher: RandomState,
}

pub fn parse<T: DeserializeOwned>(body: &str) -> Result<T> {
    serde_json::from_str(body)
        .map_err(|error| failed(format!("a row of the ledger is damaged: {error}")))
}

impl<T: Serialize + DeserializeOwned> Table<T> {
    pub fn new(store: &Arc<Store>, kind: &'static str, owner: fn(&T) -> &str) -> Self {
        let (rows, changed, gone, hasher) = Default::default();
        let store = store.clone();
        Self {
            store,
            kind,
            owner,
            rows,
            whole: false,
            changed,
            gone,
            misses: 0,
            names: None,
            hasher,
        }
    }

    /// From then on, the catalogue is not asked again.
    pub fn all(&mut self) -> Result<&BTreeMap<String, T>> {
        if !self.whole {
            for (name, body) in
                self.store.catalogue.db().ledger_page(self.kind, None, None, i64::MAX)?
            {
                if !self.gone.contains(&name) && !self.rows.contains_key(&name) {
                    self.rows.insert(name, parse(&body)?);
                }
            }
            (self.whole, self.names) = (true, None);
        }
        Ok(&self.rows)
    }

    pub fn get(&mut self, name: &str) -> Result<Option<&T>> {
        let known = self.whole || self.rows.contains_key(name) || self.gone.contains(name);
        let absent =
            self.names.as_ref().is_some_and(|all| !all.contains(&self.hasher.hash_one(name)));
        // PostgreSQL takes no NUL.
        if !known && !absent && !name.contains('\0') {
            let mut db = self.store.catalogue.db();
            match db.ledger_row(self.kind, name)? {
                Some(body) => _ = self.rows.insert(name.to_owned(), parse(&body)?),
                None => self.misses += 1,
            }
            if self.misses >= MISSES && self.names.is_none() {
                let stored = db.ledger_names(self.kind)?;
                let all = stored.iter().map(|(name,)| name).chain(self.rows.keys());
                self.names = Some(all.map(|name| self.hasher.hash_one(name.as_str())).collect());
            }
        }
        Ok(self.rows.get(name))
    }

    pub fn edit(&mut self, name: &str) -> Result<Option<&mut T>> {
        if self.get(name)?.is_some() && !self.changed.contains(name) {
            self.changed.insert(name.to_owned());
        }
        Ok(self.rows.get_mut(name))
    }

    pub fn put(&mut self, name: &str, row: T) -> &mut T {
        self.names.iter_mut().for_each(|all| _ = all.insert(self.hasher.hash_one(name)));
        self.gone.remove(name);
        self.changed.insert(name.to_owned());
        self.rows.insert(name.to_owned(), row);
        self.rows.get_mut(name).expect("it has just been put")
    }

    pub fn edit_or_default(&mut self, name: &str) -> Result<&mut T>
    where
        T: Default,
    {
        if self.get(name)?.is_none() {
            return Ok(self.put(name, T::default()));
        }
        Ok(self.edit(name)?.expect("it has just been seen"))
    }

    pub fn remove(&mut self, name: &str) -> Result<Option<T>> {
        self.edit(name)?;
        let row = self.rows.remove(name);
        self.gone.extend(row.as_ref().map(|_| name.to_owned()));
        Ok(row)
    }

    pub(super) fn take_changes(&mut self, into: &mut Vec<LedgerRow>) {
        into.extend(std::mem::take(&mut self.changed).into_iter().map(|name| {
            let row = self.rows.get(&name);
            let body = row.map(|row| serde_json::to_string(row).expect("a row is plain data"));
            let owner = row.map(self.owner).unwrap_or_default().to_owned();
            LedgerRow { kind: self.kind, name, owner, body }
        }));
    }

    /// Hears whether the changes that were taken have been written.
    pub(super) fn settle(&mut self, rows: &[LedgerRow], written: bool) {
        if !written {
            let own = rows.iter().filter(|row| row.kind == self.kind);
            return self.changed.extend(own.map(|row| row.name.clone()));
        }
        self.gone.retain(|name| self.changed.contains(name));
        if !self.whole && self.rows.len() > ROWS_CACHED {
            self.rows.retain(|name, _| self.changed.contains(name));
        }
    }
}
