//! The people whose signature an order needs besides the archive's own.

use std::path::Path;

use entail_api::{Error, Result, failed};
use entail_codec::{
    ArchiveId,
    keys::Secret,
    order::{Approval, Hash},
    sign::{PublicKey, Signer},
};
use serde::{Deserialize, Serialize};

use crate::{typed, write_private};

const KIND: &str = "approver's key";

/// An approver's own signing key.
pub struct Approver(Signer);

impl Approver {
    pub fn create(path: &Path) -> Result<Self> {
        let seed = Secret(rand::random());
        let signer = Signer::new(&seed);
        let title =
            format!("Entail approver's secret key. Its public key is {}", signer.public_key());
        write_private(path, typed::write(KIND, &title, &seed.0).as_bytes()).map(|()| Self(signer))
    }

    pub fn load(path: &Path) -> Result<Self> {
        match &typed::read::<32>(KIND, path)?[..] {
            [seed] => Ok(Self(Signer::new(&Secret(*seed)))),
            _ => Err(failed(format!("{} holds more than one key", path.display()))),
        }
    }

    pub fn public_key(&self) -> PublicKey {
        self.0.public_key()
    }

    pub fn approve(&self, terms: Hash) -> Approval {
        Approval::new(&self.0, terms)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Approvers {
    /// It is part of what is signed, so that an approval of one change cannot be used again.
    changes: u64,
    pub keys: Vec<PublicKey>,
}

impl Approvers {
    pub(crate) fn terms(&self, archive: ArchiveId, key: PublicKey, enrol: bool) -> Hash {
        Hash::of(&("entail approvers", archive, self, key, enrol))
    }

    pub(crate) fn demand(&self, terms: Hash, approvals: &[Approval]) -> Result<()> {
        let enrolled = |approval: &&Approval| self.keys.contains(&approval.key);
        if approvals.iter().filter(enrolled).any(|approval| approval.is_for(terms)) {
            return Ok(());
        }
        let problem = match approvals.first() {
            _ if self.keys.is_empty() => {
                "it needs an approver, and none is enrolled ('entail key approver add')".to_owned()
            }
            None => "it needs an approver's signature".to_owned(),
            Some(approval) if enrolled(&approval) => "the approval is of other terms".to_owned(),
            Some(approval) => format!("{} is not an enrolled approver", approval.key),
        };
        let message = format!(
            "{problem}; have one run 'entail key approve {terms} --key FILE', and give what it \
             prints as --approval"
        );
        Err(Error::refused("APPROVAL_NEEDED", message, &[]))
    }

    pub(crate) fn change(
        &mut self,
        archive: ArchiveId,
        key: PublicKey,
        enrol: bool,
        approvals: &[Approval],
    ) -> Result<()> {
        if self.keys.contains(&key) == enrol {
            let state = if enrol { "already" } else { "not" };
            return Err(failed(format!("{key} is {state} an approver")));
        }
        if !self.keys.is_empty() {
            self.demand(self.terms(archive, key, enrol), approvals)?;
        }
        self.keys.retain(|other| *other != key);
        self.keys.extend(enrol.then_some(key));
        self.changes += 1;
        Ok(())
    }
}
