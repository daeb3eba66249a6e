//! The digests of a wave's fragments.
//!
//! Every index lists the digests of all the members of its stripes, and each is a by-product of
//! writing that member. A pass waits for those that another is about to find, and works out the rest.

use std::{collections::HashMap, sync::Arc};

use entail_codec::Digest;
use entail_wave::{Failure, Member};
use parking_lot::{Condvar, Mutex};

use crate::node_failure;

#[derive(Default)]
pub struct Digests {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    known: HashMap<Member, Digest>,
    promised: HashMap<Member, usize>,
    closed: bool,
}

/// Says that someone is working through these members, until it is dropped.
pub struct Promise {
    digests: Arc<Digests>,
    members: Vec<Member>,
}

impl Digests {
    pub fn promise(self: &Arc<Self>, members: &[Member]) -> Promise {
        let mut state = self.state.lock();
        members.iter().for_each(|&member| *state.promised.entry(member).or_default() += 1);
        Promise { digests: self.clone(), members: members.to_vec() }
    }

    pub fn record(&self, member: Member, digest: Digest) -> Result<(), Failure> {
        let first = *self.state.lock().known.entry(member).or_insert(digest);
        self.changed.notify_all();
        if first == digest {
            Ok(())
        } else {
            Err(node_failure("a fragment does not have the digest that it had before"))
        }
    }

    pub fn get(&self, member: Member) -> Option<Digest> {
        self.state.lock().known.get(&member).copied()
    }

    /// Says that no more are wanted, and waits for every promise to be dropped.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        self.changed
            .wait_while(&mut state, |state| state.promised.values().any(|&count| count > 0));
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// The digest, or `None` once it is clear that nobody will find it.
    pub fn wait(&self, member: Member) -> Option<Digest> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| {
            !state.known.contains_key(&member) && state.promised.get(&member) > Some(&0)
        });
        state.known.get(&member).copied()
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let mut state = self.digests.state.lock();
        self.members.iter().for_each(|&member| *state.promised.entry(member).or_default() -= 1);
        self.digests.changed.notify_all();
    }
}
