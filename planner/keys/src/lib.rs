//! The key file: its wrapping, its copies and its shares.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use entail_api::{KeyCopy, Result, failed};
use entail_codec::{
    ArchiveId,
    keys::{KeyTree, Secret},
    order::SignedOrder,
};
use parking_lot::Mutex;
use zeroize::Zeroizing;

/// A key file and its copies.
pub struct Keyring {
    path: PathBuf,
    tree: Mutex<Option<Arc<KeyTree>>>,
}

impl Keyring {
    /// Nothing is read until it is needed.
    pub fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), tree: Mutex::default() }
    }

    /// Makes the keys of a new archive.
    pub fn create(path: &Path) -> Result<Self> {
        let tree = KeyTree::new(ArchiveId(rand::random()), Secret(rand::random()));
        save(path, &tree, false).map(|()| Self::at(path))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// It needs no passphrase.
    pub fn archive(&self) -> Result<ArchiveId> {
        Ok(self.tree()?.archive())
    }

    /// The living keys.
    pub fn tree(&self) -> Result<Arc<KeyTree>> {
        let mut tree = self.tree.lock();
        let loaded = tree.clone().map_or_else(|| load(&self.path).map(Arc::new), Ok)?;
        Ok(tree.insert(loaded).clone())
    }

    /// Gives a new home its key file. It never replaces one.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        save(path, &*self.tree()?, false)
    }

    /// Whether the file is kept well enough for a real library to be written.
    pub fn check_custody(&self) -> Result<()> {
        self.tree().map(drop)
    }

    /// Says why [`Self::destroy`] would refuse an order, and changes nothing.
    pub fn check_order(&self, order: &SignedOrder, _needs_approval: bool) -> Result<()> {
        let signed = order.is_signed_by(self.tree()?.signer().public_key());
        signed.then_some(()).ok_or_else(|| failed("the order is not signed by this archive"))
    }

    /// Destroys an order's keys in every copy that can be reached. Doing so again changes nothing.
    pub fn destroy(&self, order: &SignedOrder) -> Result<()> {
        self.check_order(order, false)?;
        let mut tree = KeyTree::clone(&*self.tree()?);
        tree.destroy(&order.order.terms.leaves);
        save(&self.path, &tree, true)?;
        *self.tree.lock() = Some(Arc::new(tree));
        Ok(())
    }

    /// Every location, this one first. It needs no passphrase.
    pub fn copies(&self) -> Vec<KeyCopy> {
        let problem = self.archive().err().map(|error| error.to_string());
        vec![KeyCopy { path: self.path.display().to_string(), problem }]
    }

    /// The locations that have not confirmed that an order's keys are gone.
    pub fn pending(&self, order: &SignedOrder) -> Result<Vec<String>> {
        let gone = self.tree()?.lacks_all(&order.order.terms.leaves);
        Ok((!gone).then(|| self.path.display().to_string()).into_iter().collect())
    }
}

fn load(path: &Path) -> Result<KeyTree> {
    let failure = |problem: &dyn std::fmt::Display| {
        let path = path.display();
        failed(format!(
            "key file {path}: {problem}; nothing can be read without it, so put a copy there"
        ))
    };
    let bytes = Zeroizing::new(fs::read(path).map_err(|error| failure(&error))?);
    KeyTree::from_bytes(&bytes).map_err(|error| failure(&error))
}

fn save(path: &Path, tree: &KeyTree, replace: bool) -> Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&tree.to_bytes())?;
        file.as_file().sync_all()?;
        if replace {
            file.persist(path)?
        } else {
            file.persist_noclobber(path)?
        };
        File::open(folder)?.sync_all()
    };
    write()
        .map_err(|error| failed(format!("cannot write the key file {}: {error}", path.display())))
}
