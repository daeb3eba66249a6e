//! Lists a folder, for jobs that need no planner.

use entail_api::Result;
use entail_codec::entry::EntryPath;
use entail_wave::Cancel;

use crate::{
    Note, Notes, Scope, Stat, Tree,
    walk::{Base, Presence, Walk},
};

pub struct Listing {
    /// Folders, files and symlinks in path order, from the top folder itself.
    pub found: Vec<(EntryPath, Stat)>,
    /// What could not be looked at.
    pub problems: Vec<Note>,
    /// Pipes, sockets, devices and private folders.
    pub skipped: Vec<Note>,
}

pub fn list(tree: Tree, scope: &Scope, cancel: &Cancel) -> Result<Listing> {
    let (problems, skipped, mut found) = (Notes::default(), Notes::default(), Vec::new());
    for met in Walk::new(tree, scope, Base::default(), &problems, &skipped)? {
        let met = cancel.check().map(|()| met)??;
        if let Presence::Here(stat) = met.presence {
            found.push((met.source, stat));
        }
    }
    Ok(Listing { found, problems: problems.take(), skipped: skipped.take() })
}
