//! libFuzzer, on the target named in `ENTAIL_FUZZ_TARGET`. With `ENTAIL_FUZZ_SEEDS` it instead writes
//! each target's seeds to a folder below that one.

#![no_main]

use std::{env, fs, io, path::Path, sync::LazyLock};

use entail_fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("ENTAIL_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("ENTAIL_FUZZ_TARGET names a target")
});

fn write_seeds(corpus: &Path) -> io::Result<()> {
    for target in TARGETS {
        let folder = corpus.join(target.name);
        fs::create_dir_all(&folder)?;
        for (number, seed) in (target.seeds)().into_iter().enumerate() {
            fs::write(folder.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(
    init: if let Some(corpus) = env::var_os("ENTAIL_FUZZ_SEEDS") {
        write_seeds(corpus.as_ref()).expect("the corpus can be written");
        std::process::exit(0);
    },
    |bytes: &[u8]| {
        (CHOSEN.run)(bytes);
    }
);
