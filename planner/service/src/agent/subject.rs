//! Extracts as a principal may see them, and what is remembered of each so that the next call is quick.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use entail_api::{
    Access, Citation, Result,
    verbs::{Extract, ExtractState},
};
use entail_codec::order::Hash;
use parking_lot::Mutex;

use super::{
    Memo, Principal, bad_request,
    coverage::{Claim, Tally},
    hidden,
    plant::Prices,
};
use crate::{Shared, Store, extract::Frozen, locate::Ranges};

#[derive(Default)]
pub struct Subjects {
    access: Memo<String, Access>,
    cited: Memo<Citation, Cited>,
    profiles: Memo<(Citation, Option<u64>), Profile>,
    /// So that a crowd that wants one extract reads it once.
    profiling: Mutex<()>,
}

pub struct Cited {
    pub frozen: Frozen,
    pub extract: Extract,
    /// Whether all of it is within each scope.
    within: Mutex<HashMap<Hash, bool>>,
}

/// An extract, or its first members.
pub struct Profile {
    pub cited: Arc<Cited>,
    pub first: Option<u64>,
    pub tally: Tally,
    pub bytes: u64,
    pub ranges: Ranges,
    claim: OnceLock<Result<Arc<Claim>>>,
    pub prices: Prices,
}

impl Subjects {
    pub fn forget(&self) {
        self.access.forget(None);
        self.cited.forget(None);
        self.profiles.forget(None);
    }

    pub fn access(&self, store: &Store, collection: &str) -> Result<Arc<Access>> {
        self.access
            .get(store, &collection.to_owned(), |_| Ok((store.policy(collection)?.access, 10)))
    }
}

impl Cited {
    /// Whoever asks.
    pub fn load(shared: &Shared, citation: &Citation) -> Result<Arc<Self>> {
        let (store, memo) = (&shared.store, &shared.agency.subjects.cited);
        let load = |_: &_| {
            let frozen = Frozen::find(store, citation)?;
            Ok((Self { extract: frozen.describe()?, frozen, within: Mutex::default() }, 200))
        };
        let cited = memo.get(store, citation, load)?;
        let lapsed = !cited.frozen.is_pinned()
            && !matches!(cited.extract.state, ExtractState::Expired | ExtractState::Released);
        if lapsed || cited.extract.state == ExtractState::Reserved {
            memo.forget(Some(citation));
            return memo.get(store, citation, load);
        }
        Ok(cited)
    }

    /// It is hidden unless all that is left of it is in the principal's scope.
    pub fn find(shared: &Shared, principal: &Principal, citation: &Citation) -> Result<Arc<Self>> {
        let found = Self::load(shared, citation);
        if principal.is_owner() {
            return found;
        }
        let cited = found.map_err(|_| hidden("extract", citation))?;
        let known = cited.within.lock().get(&principal.scope_id).copied();
        let within = known.map_or_else(|| cited.is_within(principal), Ok)?;
        if known.is_none() {
            cited.within.lock().insert(principal.scope_id, within);
        }
        within.then_some(cited).ok_or_else(|| hidden("extract", citation))
    }

    fn is_within(&self, principal: &Principal) -> Result<bool> {
        let mut versions = self.extract.statement.versions.iter();
        // What has lapsed may have lost its members, so nothing can be said of it.
        if !self.frozen.is_pinned()
            || !versions.all(|it| principal.has_version(&it.collection, it.version))
        {
            return Ok(false);
        }
        let mut any = false;
        for member in self.frozen.living(0)? {
            if !principal.scope.matches(&member?.held.entry) {
                return Ok(false);
            }
            any = true;
        }
        Ok(any)
    }

    pub fn collections(&self) -> impl Iterator<Item = &str> {
        self.extract.statement.versions.iter().map(|member| member.collection.as_str())
    }
}

impl Profile {
    pub fn of(shared: &Shared, cited: &Arc<Cited>, first: Option<u64>) -> Result<Arc<Self>> {
        cited.frozen.demand_pinned()?;
        if first == Some(0) {
            return Err(bad_request("first is at least 1"));
        }
        let (subjects, first) = (
            &shared.agency.subjects,
            first.filter(|&first| first < cited.extract.statement.entries),
        );
        let (store, key) = (&shared.store, (cited.extract.citation, first));
        let read = |_: &_| {
            let (mut tally, mut ranges, mut bytes) = (Tally::default(), Ranges::default(), 0);
            for member in cited.frozen.living(0)? {
                let member = member?;
                if first.is_some_and(|first| member.position >= first) {
                    break;
                }
                member.count_in(&cited.frozen, &mut tally);
                if let Some(content) = cited.frozen.entry(member).content() {
                    ranges.add(&content.parts);
                    bytes += content.size;
                }
            }
            let (weight, claim, prices) =
                (2 * tally.len() + ranges.0.len(), OnceLock::new(), Prices::default());
            Ok((Self { cited: cited.clone(), first, tally, bytes, ranges, claim, prices }, weight))
        };
        subjects.profiles.peek(store, &key)?.map_or_else(
            || {
                let _alone = subjects.profiling.lock();
                subjects.profiles.get(store, &key, read)
            },
            Ok,
        )
    }

    pub fn claim(&self, shared: &Shared) -> Result<Arc<Claim>> {
        self.claim.get_or_init(|| self.tally.claim(shared).map(Arc::new)).clone()
    }
}
