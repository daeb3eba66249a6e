//! Who may change a collection: one commit at a time on each branch, or else one caller alone.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use entail_api::{Result, failed};
use entail_wave::Cancel;
use parking_lot::{Condvar, Mutex, MutexGuard};

/// Stands for every collection, and is the name of none.
pub const ALL: &str = "@";

#[derive(Default)]
pub struct Turns {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    /// By collection and lane.
    taken: HashMap<(String, String), Cancel>,
    excluded: HashSet<String>,
}

pub struct Turn {
    turns: Arc<Turns>,
    key: (String, String),
    overruled: Cancel,
}

pub struct Exclusion {
    turns: Arc<Turns>,
    collection: String,
}

impl State {
    fn excludes(&self, collection: &str) -> bool {
        self.excluded
            .iter()
            .any(|other| [other.as_str(), collection].contains(&ALL) || other == collection)
    }
}

impl Turns {
    fn wait(
        &self,
        cancel: &Cancel,
        busy: impl Fn(&State) -> bool,
    ) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        while busy(&state) {
            cancel.check()?;
            self.ended.wait_for(&mut state, Cancel::POLL);
        }
        Ok(state)
    }

    /// A lane is a branch, or any other name for work that is done one at a time.
    pub fn take(self: &Arc<Self>, collection: &str, lane: &str, cancel: &Cancel) -> Result<Turn> {
        let (key, overruled) = ((collection.to_owned(), lane.to_owned()), Cancel::default());
        let mut state = self
            .wait(cancel, |state| state.excludes(collection) || state.taken.contains_key(&key))?;
        state.taken.insert(key.clone(), overruled.clone());
        Ok(Turn { turns: self.clone(), key, overruled })
    }

    /// Lets no turn start. Those that have started go on.
    pub fn exclude(self: &Arc<Self>, collection: &str, cancel: &Cancel) -> Result<Exclusion> {
        self.wait(cancel, |state| state.excludes(collection))?
            .excluded
            .insert(collection.to_owned());
        Ok(Exclusion { turns: self.clone(), collection: collection.to_owned() })
    }
}

impl Turn {
    /// To be called within any transaction that makes its work count.
    pub fn check(&self) -> Result<()> {
        self.overruled.check().map_err(|_| {
            failed(format!(
                "files were withdrawn from {} meanwhile; run the same command again",
                self.key.0
            ))
        })
    }
}

impl Exclusion {
    fn turns(&self) -> Vec<Cancel> {
        let state = self.turns.state.lock();
        let taken =
            state.taken.iter().filter(|((of, _), _)| [ALL, of].contains(&self.collection.as_str()));
        taken.map(|(_, overruled)| overruled.clone()).collect()
    }

    pub fn is_alone(&self) -> bool {
        self.turns().is_empty()
    }

    /// Makes every turn that has started in some collections fail.
    pub fn overrule(&self, collections: &[String]) {
        let state = self.turns.state.lock();
        state
            .taken
            .iter()
            .filter(|((of, _), _)| collections.contains(of))
            .for_each(|(_, turn)| turn.set());
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.turns.state.lock().taken.remove(&self.key);
        self.turns.ended.notify_all();
    }
}

impl Drop for Exclusion {
    fn drop(&mut self) {
        self.turns.state.lock().excluded.remove(&self.collection);
        self.turns.ended.notify_all();
    }
}
