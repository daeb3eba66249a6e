//! The wrapped key file; `docs/keys.md` specifies it. A random *file key* seals the plain key file.
//! That key is sealed in turn under the passphrase's key, and under the key that shares make.

use std::{fs, io, path::Path, sync::Arc};

use aes_gcm::{
    Aes256Gcm, KeyInit,
    aead::{Aead, Payload},
};
use argon2::{Algorithm, Argon2, Params, Version};
use entail_api::{Result, failed};
use entail_codec::{
    ArchiveId, Error, FORMAT_VERSION,
    keys::{KeyTree, Secret},
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Approvers, Passphrase, Split, Unlock};

const MAGIC: &[u8] = b"ENTAIL WRAPPED KEYS\n";
/// The second recommended option of RFC 9106, section 4.
const COST: Cost = Cost { memory_kib: 64 << 10, passes: 3, lanes: 4 };
/// A header is not authenticated until its cost has been paid.
const MAX_COST: Cost = Cost { memory_kib: 2 << 20, passes: 16, lanes: 16 };

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Cost {
    memory_kib: u32,
    passes: u32,
    lanes: u32,
}

impl Cost {
    fn derive(self, passphrase: &Passphrase, salt: &[u8]) -> Result<Secret> {
        let Self { memory_kib, passes, lanes } = self;
        if memory_kib > MAX_COST.memory_kib || passes > MAX_COST.passes || lanes > MAX_COST.lanes {
            return Err(failed("it asks for more than 2 GiB, 16 passes or 16 lanes of Argon2"));
        }
        let params = Params::new(memory_kib, passes, lanes, None).map_err(failed)?;
        let mut key = Secret([0; 32]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into(&passphrase.0, salt, &mut key.0)
            .map_err(failed)?;
        Ok(key)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Locked {
    nonce: [u8; 12],
    ciphertext: Vec<u8>,
}

impl Locked {
    fn new(key: &Secret, msg: &[u8], aad: &[u8]) -> Self {
        let nonce: [u8; 12] = rand::random();
        let sealed = Aes256Gcm::new((&key.0).into()).encrypt((&nonce).into(), Payload { msg, aad });
        Self { nonce, ciphertext: sealed.expect("a key file is under 64 GiB") }
    }

    fn open(&self, key: &Secret, aad: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let payload = Payload { msg: &self.ciphertext, aad };
        let cipher = Aes256Gcm::new((&key.0).into());
        cipher.decrypt((&self.nonce).into(), payload).ok().map(Zeroizing::new)
    }

    fn open_key(&self, key: &Secret) -> Option<Secret> {
        self.open(key, &[])?[..].try_into().ok().map(Secret)
    }
}

/// The ways into a file, and who approves. Of two copies, the later edition stands.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Wrap {
    pub edition: u64,
    cost: Cost,
    salt: [u8; 16],
    by_passphrase: Locked,
    pub shares: Option<(Split, Locked)>,
    pub approvers: Approvers,
}

impl Wrap {
    pub fn file_key(&self, unlock: &Unlock) -> Result<Secret> {
        match (unlock, &self.shares) {
            (Unlock::Passphrase(passphrase), _) => {
                let key = self.by_passphrase.open_key(&self.cost.derive(passphrase, &self.salt)?);
                key.ok_or_else(|| failed("the passphrase is wrong"))
            }
            (Unlock::Shares(shares), Some((split, locked))) => {
                let key = locked.open_key(&split.combine(shares)?);
                key.ok_or_else(|| failed("the shares do not open it; one has been altered"))
            }
            _ => Err(failed("its key has not been split into shares")),
        }
    }
}

#[derive(Clone)]
pub struct Sealed {
    pub wrap: Wrap,
    pub file_key: Secret,
}

impl Sealed {
    /// The file key never changes, so that a copy which was away can still be opened and merged.
    pub fn under(passphrase: &Passphrase, earlier: Option<Self>) -> Result<Self> {
        let (file_key, edition, shares, approvers) = match earlier {
            Some(Self { wrap, file_key }) => (file_key, wrap.edition, wrap.shares, wrap.approvers),
            None => (Secret(rand::random()), 0, None, Approvers::default()),
        };
        let salt: [u8; 16] = rand::random();
        let by_passphrase = Locked::new(&COST.derive(passphrase, &salt)?, &file_key.0, &[]);
        let wrap =
            Wrap { edition: edition + 1, cost: COST, salt, by_passphrase, shares, approvers };
        Ok(Self { wrap, file_key })
    }

    pub fn add_shares(&mut self, split: Split, key: &Secret) {
        self.wrap.shares = Some((split, Locked::new(key, &self.file_key.0, &[])));
    }
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    archive: ArchiveId,
    fingerprint: [u8; 32],
    wrap: Wrap,
}

/// Equal for two files that need not be merged.
#[derive(PartialEq)]
pub struct State {
    pub fingerprint: [u8; 32],
    wrap: Option<Wrap>,
}

/// A key file, opened.
#[derive(Clone)]
pub struct Keys {
    pub tree: Arc<KeyTree>,
    pub sealed: Option<Sealed>,
}

impl Keys {
    pub fn approvers(&self) -> Approvers {
        self.sealed.as_ref().map(|sealed| sealed.wrap.approvers.clone()).unwrap_or_default()
    }

    pub fn state(&self) -> State {
        let wrap = self.sealed.as_ref().map(|sealed| sealed.wrap.clone());
        State { fingerprint: self.tree.fingerprint(), wrap }
    }

    /// Takes in what another copy has destroyed, and its wrapping if that is later.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        // Anyone can write a plain file with this archive's id and no leaves. Only a holder of the
        // keys can write one with its signing key.
        if other.tree.signer().public_key() != self.tree.signer().public_key() {
            return Err(failed("it holds the keys of another archive"));
        }
        let edition = |keys: &Self| keys.sealed.as_ref().map(|sealed| sealed.wrap.edition);
        if other.tree.fingerprint() != self.tree.fingerprint() {
            Arc::make_mut(&mut self.tree).intersect(&other.tree);
        }
        if edition(&other) > edition(self) {
            self.sealed = other.sealed;
        }
        Ok(())
    }

    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let plain = self.tree.to_bytes();
        let Some(Sealed { wrap, file_key }) = &self.sealed else { return plain };
        let (archive, fingerprint) = (self.tree.archive(), self.tree.fingerprint());
        let header = entail_codec::encode(&Header { archive, fingerprint, wrap: wrap.clone() });
        let Locked { nonce, ciphertext } = Locked::new(file_key, &plain, &header);
        let rest = [&header[..], &nonce, &ciphertext].concat();
        [MAGIC, &[FORMAT_VERSION], blake3::hash(&rest).as_bytes(), &rest].concat().into()
    }
}

/// A key file whose checksum holds.
pub enum Stored {
    Plain(Arc<KeyTree>),
    Wrapped(Box<Header>, Locked),
}

impl Stored {
    pub fn read(path: &Path) -> io::Result<Self> {
        Self::parse(&Zeroizing::new(fs::read(path)?)).map_err(io::Error::other)
    }

    fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let Some(mut rest) = bytes.strip_prefix(MAGIC) else {
            return KeyTree::from_bytes(bytes).map(|tree| Self::Plain(tree.into()));
        };
        let (version, sum): (u8, [u8; 32]) = entail_codec::take(&mut rest)?;
        if version != FORMAT_VERSION {
            return Err(Error::Version(version));
        }
        if blake3::hash(rest) != sum {
            return Err(Error::Checksum);
        }
        let (header, nonce) = entail_codec::take(&mut rest)?;
        Ok(Self::Wrapped(header, Locked { nonce, ciphertext: rest.to_vec() }))
    }

    pub fn archive(&self) -> ArchiveId {
        match self {
            Self::Plain(tree) => tree.archive(),
            Self::Wrapped(header, _) => header.archive,
        }
    }

    pub fn wrap(&self) -> Option<&Wrap> {
        match self {
            Self::Plain(_) => None,
            Self::Wrapped(header, _) => Some(&header.wrap),
        }
    }

    pub fn state(&self) -> State {
        let fingerprint = match self {
            Self::Plain(tree) => tree.fingerprint(),
            Self::Wrapped(header, _) => header.fingerprint,
        };
        State { fingerprint, wrap: self.wrap().cloned() }
    }

    /// `None` if it is wrapped, and not under that key.
    pub fn open(&self, file_key: Option<&Secret>) -> Option<Keys> {
        match self {
            Self::Plain(tree) => Some(Keys { tree: tree.clone(), sealed: None }),
            Self::Wrapped(header, body) => {
                let file_key = file_key?.clone();
                let plain = body.open(&file_key, &entail_codec::encode(header))?;
                let sealed = Some(Sealed { wrap: header.wrap.clone(), file_key });
                Some(Keys { tree: KeyTree::from_bytes(&plain).ok()?.into(), sealed })
            }
        }
    }
}
