//! Makes a home from cartridges and a key file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use entail_api::{Result, failed};
use entail_codec::block::BlockSize;
use entail_planner::{Rescued, keyfile};
use entail_wave::Cancel;

use crate::{
    CATALOGUE, CONFIG, Home, KEY_FILE, LIBRARY, at,
    config::{Config, Library, LibraryKind},
    lock::Lock,
};

/// While it is there, the catalogue is only half made.
pub(crate) const MARKER: &str = "rescuing";

#[derive(Default)]
pub struct RescueOptions {
    /// What is left of the old home. Its key file, settings and simulated cartridges are copied.
    pub from: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub library: Option<Library>,
    pub block_size: BlockSize,
    pub partial: bool,
}

impl Home {
    /// The home at `path` must have no catalogue. Whatever else it has is used.
    pub fn rescue(path: &Path, options: &RescueOptions, cancel: &Cancel) -> Result<Rescued> {
        let (marker, catalogue) = (path.join(MARKER), path.join(CATALOGUE));
        if catalogue.exists() && !marker.exists() {
            return Err(failed(format!(
                "{} has a catalogue; rescue into a new home, or move catalogue/ away",
                path.display()
            )));
        }
        let old = options.from.as_deref().unwrap_or(path);
        let key_file = options.key_file.clone().unwrap_or_else(|| old.join(KEY_FILE));
        let keys = keyfile::load(&key_file)?;
        let settings =
            [path, old].into_iter().find_map(|home| fs::read_to_string(home.join(CONFIG)).ok());
        let mut config =
            settings.map_or_else(|| Ok(Config::default()), |text| Config::from_toml(&text))?;
        config.library = options.library.clone().unwrap_or(config.library);
        if !Self::exists(path) {
            // The old home may still be using its own.
            config.stage.path = Config::default().stage.path;
        }
        let simulated = config.library.kind == LibraryKind::Simulated;
        if simulated && !old.join(LIBRARY).exists() {
            return Err(failed(
                "give --library-config for a real library, or --from for a home with a simulated one",
            ));
        }

        Self::make_folder(path)?;
        let lock = Lock::take(path)?;
        let own_keys = path.join(KEY_FILE);
        let copied_keys = !own_keys.exists();
        if copied_keys {
            keyfile::save(&own_keys, &keys)?;
        } else if keyfile::load(&own_keys)?.archive() != keys.archive() {
            return Err(failed(format!(
                "{} is the key file of another archive",
                own_keys.display()
            )));
        }
        let prepare = || {
            fs::File::create(&marker)?.sync_all()?;
            for suffix in ["sqlite", "sqlite-wal", "sqlite-shm"] {
                fs::remove_file(catalogue.with_extension(suffix)).ok();
            }
            if simulated && !path.join(LIBRARY).exists() {
                let draft = path.join("library.new");
                fs::create_dir_all(&draft)?;
                for file in fs::read_dir(old.join(LIBRARY))? {
                    let file = file?;
                    fs::copy(file.path(), draft.join(file.file_name()))?;
                }
                fs::rename(draft, path.join(LIBRARY))?;
            }
            Ok(())
        };
        prepare().map_err(at(path))?;
        let session =
            Self::furnish(path, &config, options.block_size)?.session_under(lock, cancel)?;
        // The next try may bring another key file.
        let forget_keys = |_: &_| _ = copied_keys.then(|| fs::remove_file(&own_keys));
        let rescued = session.planner.rescue(options.partial).inspect_err(forget_keys)?;
        fs::remove_file(&marker).map_err(at(&marker))?;
        Ok(rescued)
    }
}
