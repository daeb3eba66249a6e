//! Random archives, mirrors and recalls, against a map of what each version should hold.

use std::fs;

use entail_client::ArchiveOptions;
use entail_codec::chunk::Compression;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use crate::rig::{COLLECTION, Files, MIB, Rig, assert_same, files_in, noise};

/// Some are folders of others, so that files and folders take each other's places.
const NAMES: [&str; 8] = ["a", "a/b", "a/b/c", "a.b", "d", "d/e", "d/f", "g"];
const SIZES: [usize; 7] = [0, 1, 5000, 65_536, 65_537, MIB, 3 * MIB + 7];

fn nested(one: &str, other: &str) -> bool {
    one.starts_with(&format!("{other}/")) || other.starts_with(&format!("{one}/"))
}

fn change(rig: &Rig, random: &mut SmallRng) {
    let name = NAMES.choose(random).unwrap();
    let path = rig.source.join(name);
    fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).ok();
    if random.random_bool(0.75) {
        path.ancestors()
            .skip(1)
            .take(name.matches('/').count())
            .for_each(|above| drop(fs::remove_file(above)));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut bytes = noise(random.random(), *SIZES.choose(random).unwrap());
        let compressible = random.random_range(0..=bytes.len());
        bytes[..compressible].fill(b'x');
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn every_version_holds_what_the_model_says() {
    for (seed, code) in (0..).zip(["2+1", "1+2", "3+2"]) {
        eprintln!("seed {seed}");
        let random = &mut SmallRng::seed_from_u64(seed);
        let rig = Rig::with(|config, spec| {
            (config.code, spec.drives) = (code.parse().unwrap(), 1 + seed as u16);
            (spec.cartridges, spec.cartridge_bytes) = (40, Some(8 << 20));
        });
        rig.put("constant", 10);
        let mut versions: Vec<Files> = Vec::new();
        for step in 0..20 {
            (0..random.random_range(0..5)).for_each(|_| change(&rig, random));
            let (mirror, rehash) = (random.random_bool(0.4), random.random_bool(0.2));
            let compression = *[None, Some(Compression::Off), Some(Compression::Zstd { level: 1 })]
                .choose(random)
                .unwrap();
            let report = rig.try_archive(ArchiveOptions {
                mirror,
                rehash,
                compression,
                ..Default::default()
            });
            let (version, source) = (report.unwrap().version.unwrap(), files_in(&rig.source));
            let mut expected = versions.last().filter(|_| !mirror).cloned().unwrap_or_default();
            expected.retain(|old, _| {
                !rig.source.join(old).is_dir() && !source.keys().any(|new| nested(old, new))
            });
            expected.extend(source);
            let bytes = expected.values().map(|content| content.len() as u64).sum();
            assert_eq!((version.files, version.bytes), (expected.len() as u64, bytes));
            versions.resize(version.version as usize, expected.clone());
            assert_same(versions.last().unwrap(), &expected);
            if step == 10 {
                rig.library().destroy(&rig.used().choose(random).unwrap().0).unwrap();
            }
            let at = random.random_range(0..versions.len());
            assert_same(&rig.recall(&format!("{COLLECTION}@{}", at + 1)).1, &versions[at]);
        }
        assert_same(&rig.recall(COLLECTION).1, versions.last().unwrap());
    }
}
