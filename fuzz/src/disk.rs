//! Files in a home.

use std::{fs, hint::black_box, path::PathBuf};

use entail_keys::{Keyring, Share, Unlock};
use tempfile::TempDir;

use crate::{Seeds, forms::*, sample};

/// A key file starts with a line, a version, and the hash of the rest. This makes the hash hold.
fn checksummed(file: &[u8]) -> Option<Vec<u8>> {
    let (head, rest) = file.split_at_checked(file.iter().position(|&byte| byte == b'\n')? + 2)?;
    let body = rest.get(32..)?;
    Some([head, blake3::hash(body).as_bytes(), body].concat())
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().expect("there is a temporary folder"))
    }

    fn put(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.0.path().join(name);
        fs::write(&path, bytes).map(|()| path).expect("the folder can be written")
    }
}

/// Two shares as text, and the wrapped file that they open.
fn split_key_file() -> (Vec<u8>, Vec<u8>) {
    let (folder, mut text) = (Folder::new(), Vec::new());
    let (path, passphrase) = (folder.put("key", &sample::tree().to_bytes()), "a passphrase");
    let keyring = Keyring::opened_by(&path, Unlock::Passphrase(passphrase.into()));
    keyring.protect(&passphrase.into()).unwrap();
    let mut keep = |shares: &[Share]| {
        shares[..2].iter().for_each(|share| text.extend(share.text().bytes()));
        Ok(())
    };
    keyring.split(2, 3, &mut keep).unwrap();
    keyring.set_approver(sample::tree().signer().public_key(), true, &[]).unwrap();
    (text, fs::read(path).unwrap())
}

pub mod plain_key_file {
    use entail_codec::keys::{KeyTree, LeafSet};

    use super::*;

    pub fn seeds() -> Seeds {
        let mut holed = sample::tree();
        holed.destroy(&sample::order().order.terms.leaves);
        vec![sample::tree().to_bytes().to_vec(), holed.to_bytes().to_vec()]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let mut tree = KeyTree::from_bytes(&checksummed(bytes)?).ok()?;
        black_box((tree.signer(), tree.lease(5, 1)));
        tree.destroy(&LeafSet::from_iter([sample::leaf()]));
        tree.intersect(&sample::tree());
        let again = KeyTree::from_bytes(&tree.to_bytes()).expect("what was written is read");
        assert!(!again.is_live(sample::leaf()));
        Some(())
    }
}

/// Shares, a NUL, and the file. A passphrase would cost Argon2 each time.
pub mod wrapped_key_file {
    use super::*;

    pub fn seeds() -> Seeds {
        let (shares, file) = split_key_file();
        vec![[shares, file].join(&0)]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let (shares, file) = bytes.split_at(bytes.iter().position(|&byte| byte == 0)?);
        let folder = Folder::new();
        let unlock =
            Unlock::Shares(Share::load(&[folder.put("shares", shares)]).unwrap_or_default());
        let keyring = Keyring::opened_by(&folder.put("key", &checksummed(&file[1..])?), unlock);
        keyring.summary().and_then(|_| keyring.tree()).ok().map(drop)
    }
}

pub mod shares {
    use super::*;

    pub fn seeds() -> Seeds {
        vec![split_key_file().0]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let folder = Folder::new();
        Share::load(&[folder.put("shares", bytes)]).ok().map(drop)
    }
}

pub mod config {
    use entail_home::config::{Config, Library};

    use super::*;

    pub fn seeds() -> Seeds {
        let (config, shard) = (Config::default(), "[[node.shards]]\ncore = 1\ndrives = [\"HU1\"]");
        texts([
            config.to_toml(),
            format!("{}\n{shard}", config.to_toml()),
            config.library.to_toml(),
        ])
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let text = str::from_utf8(bytes).ok()?;
        let whole = Config::from_toml(text).map(|config| {
            Config::from_toml(&config.to_toml()).expect("what was written is read");
        });
        any([whole.is_ok(), Library::from_toml(text).and_then(|library| library.pool()).is_ok()])
    }
}

pub mod journal {
    use entail_node_server::journal::{Record, replay};

    use super::*;
    use crate::network::outcomes;

    fn lines(records: impl IntoIterator<Item = Record>) -> Vec<u8> {
        records.into_iter().flat_map(|record| record.line()).collect()
    }

    pub fn seeds() -> Seeds {
        let ended = |(id, outcome): (u8, _)| Record::ended(&id.to_string(), "write", &outcome);
        vec![lines((0..).zip(outcomes()).filter_map(ended).chain([Record::Epoch(3)]))]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let records = replay(bytes);
        assert_eq!(replay(&lines(records.clone())).len(), records.len());
        (records.len() > 1).then_some(())
    }
}
