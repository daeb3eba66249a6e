//! Data far larger than the stage, and jobs that are cut short or held up.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytesize::ByteSize;
use entail_api::{Error, Urgency, parse_path};
use entail_client::{Progress, Recalled};
use entail_wave::Cancel;

use crate::rig::{COLLECTION, MIB, Rig, archive_request, assert_same, files_in, wait_until};

const STAGE_BYTES: usize = 4 * MIB;

fn small_stage() -> Rig {
    Rig::with(|config, spec| {
        config.stage.size = ByteSize(STAGE_BYTES as u64);
        spec.cartridge_bytes = Some(64 << 20);
    })
}

fn cat(rig: &Rig, name: &str, out: &mut dyn Write) -> Recalled {
    let (version, path) = (COLLECTION.parse().unwrap(), parse_path(name.as_bytes()).unwrap());
    rig.as_client(|client| entail_client::cat(client, &version, &path, Urgency::Prompt, out))
        .unwrap()
}

fn assert_every_way_back(rig: &Rig, name: &str) -> Recalled {
    let (expected, mut bytes) = (files_in(&rig.source), Vec::new());
    cat(rig, name, &mut bytes);
    assert!(bytes == expected[name]);
    bytes.clear();
    let version = COLLECTION.parse().unwrap();
    rig.as_client(|client| entail_client::tar(client, &version, &Default::default(), &mut bytes))
        .unwrap();
    let mut archive = tar::Archive::new(&bytes[..]);
    let file = |mut entry: tar::Entry<'_, _>| {
        let mut content = Vec::new();
        io::copy(&mut entry, &mut content).unwrap();
        (entry.path().unwrap().to_str().unwrap().to_owned(), content)
    };
    assert_same(&archive.entries().unwrap().map(Result::unwrap).map(file).collect(), &expected);
    rig.assert_intact()
}

fn assert_passes_through_the_stage(rig: &Rig, name: &str) {
    let (done, mut most_bytes) = (AtomicBool::new(false), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until(|| {
                most_bytes = most_bytes.max(rig.stage_bytes());
                done.load(Relaxed)
            })
        });
        rig.archive();
        done.store(true, Relaxed);
    });
    assert!((1..=STAGE_BYTES as u64).contains(&most_bytes), "{most_bytes}");
    assert_eq!((rig.stage_bytes(), rig.used().len()), (0, 6));
    assert_eq!(assert_every_way_back(rig, name).decoded_bytes, 0);
    rig.library().destroy(&rig.holders()[0]).unwrap();
    assert!(assert_every_way_back(rig, name).decoded_bytes > 40 << 20);
    assert_eq!(rig.stage_bytes(), 0);
}

#[test]
fn a_dataset_fifty_times_the_stage_and_larger_than_a_cartridge_comes_back() {
    let rig = small_stage();
    (0..200).for_each(|number| rig.put(&format!("{number:03}"), number * 10_541));
    assert_passes_through_the_stage(&rig, "199");
}

#[test]
fn a_file_fifty_times_the_stage_and_larger_than_a_cartridge_comes_back() {
    let rig = small_stage();
    rig.put("large", 50 * STAGE_BYTES + 1);
    assert_passes_through_the_stage(&rig, "large");
}

/// Interrupts an archive of 48 MiB twice, and then lets it finish.
fn assert_resumes(rig: &Rig) {
    for stop_at in [16 << 20, 32 << 20] {
        let (progress, cancel) = (Progress::default(), Cancel::default());
        let request = archive_request(&rig.source, COLLECTION, Default::default());
        let result = std::thread::scope(|scope| {
            scope.spawn(|| {
                wait_until(|| progress.bytes().0 >= stop_at);
                cancel.set();
            });
            rig.home.session(&cancel).unwrap().run(&request, &progress, &cancel).0
        });
        assert_eq!(result.unwrap_err(), Error::Cancelled);
        assert_eq!((rig.ask(entail_api::verbs::Collections {}).0.len(), rig.stage_bytes()), (0, 0));
    }
    let report = rig.archive();
    assert!(report.resumed_bytes >= 16 << 20, "{report:?}");
    assert_eq!(report.resumed_bytes + report.sent_bytes, 48 << 20);
    rig.assert_no_operator_needed();
    rig.assert_survived();
}

#[test]
fn an_interrupted_archive_of_many_files_keeps_its_verified_passes() {
    let rig = small_stage();
    (0..192).for_each(|number| rig.put(&format!("{number:03}"), MIB / 4));
    assert_resumes(&rig);
}

#[test]
fn an_interrupted_archive_of_one_large_file_keeps_its_verified_passes() {
    let rig = small_stage();
    rig.put("large", 48 * MIB);
    assert_resumes(&rig);
}

/// Takes nothing until the stage holds something.
struct Slow<'a>(&'a Rig, Vec<u8>);

impl Write for Slow<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        wait_until(|| !self.1.is_empty() || self.0.stage_bytes() > 0);
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_slow_consumer_spills_to_the_stage() {
    let rig = Rig::with(|config, _| config.stage.size = ByteSize::mib(256));
    rig.put("large", 64 * MIB);
    rig.archive();
    let mut slow = Slow(&rig, Vec::new());
    cat(&rig, "large", &mut slow);
    assert!(slow.1 == files_in(&rig.source)["large"]);
    assert_eq!(rig.stage_bytes(), 0);
}
