//! Consumers that are slow, gone or cut off.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use entail_net::Role;
use entail_wave::{Cancel, Cause, Download, Node, ReadStep, Target};

use crate::rig::{MIB, Rig, eventually, lacking};

#[test]
fn streams_carry_on_where_their_connections_broke() {
    let rig = Rig::new("A", 60, 64);
    let link = &rig.sites[0].streams;
    link.reset_after_bytes.store(5 * MIB / 2, Relaxed);
    let stored = rig.store(&[&[12 * MIB, 5, 9 * MIB]], &["A00001L9"]);
    assert!(link.resets.swap(0, Relaxed) > 5);
    let (report, frames) = rig.read(stored.wave(vec![rig.target(&stored, 0, &[0])], true));
    assert!(report.missed.is_empty() && link.resets.load(Relaxed) > 5, "{report:?}");
    stored.assert_got(&frames, 0..3, true);
}

#[test]
fn a_stalled_consumer_holds_neither_the_drive_nor_the_others_in_its_wave() {
    let rig = Rig::new("A", 60, 128);
    let stored = rig.store(&[&[63 * MIB], &[6 * MIB]], &["A00001L9", "A00002L9"]);
    let slow = rig.target(&stored, 0, &[0]);
    let mut targets = vec![slow.clone(); 3];
    // The same bytes under other tags, to be more than every buffer and the quota hold.
    targets.iter_mut().zip([0, 8, 9]).for_each(|(target, tag)| target.pieces[0].tag = tag);
    targets.push(Target { stream: 1, ..rig.target(&stored, 1, &[1]) });
    let wave = Arc::new(stored.wave(targets, false));
    let ((stalled, stalled_lanes), (brisk, brisk_lanes)) = (Download::open(1), Download::open(1));
    let (steps, heard) = flume::unbounded();
    std::thread::scope(|scope| {
        let downloads = vec![stalled.clone(), brisk];
        scope.spawn(|| {
            rig.fleet.read_in_steps(wave.clone(), downloads, &|step| drop(steps.send(step)))
        });
        stored.assert_got(&Vec::from_iter(&brisk_lanes[0]), 1..2, false);
        assert!(matches!(heard.recv().unwrap(), ReadStep::DrivesFree));
        let ReadStep::Report { stream: 1, report } = heard.recv().unwrap() else { panic!() };
        assert!(report.missed.is_empty() && heard.is_empty());

        let frames = scope.spawn(|| Vec::from_iter(&stalled_lanes[0]));
        let ReadStep::Report { stream: 0, report } = heard.recv().unwrap() else { panic!() };
        assert!(!report.missed.is_empty() && report.failures.is_empty(), "{report:?}");
        rig.read_all(stored.wave(lacking(&wave, &report), false), &stalled);
        drop(stalled);
        let mut frames = frames.join().unwrap();
        let bytes: usize =
            frames.iter().flat_map(|frame| &frame.spans).map(|span| span.range.len()).sum();
        assert_eq!(bytes, 3 * 63 * MIB);
        frames.retain(|frame| frame.spans[0].tag == 0);
        stored.assert_got(&frames, 0..1, false);
    });
    rig.assert_idle();
}

#[test]
fn a_node_cut_off_from_its_planner_stops_decrypting_and_nothing_comes_twice() {
    let rig = Rig::new("A", 4, 128);
    let stored = rig.store(&[&[60 * MIB]], &["A00001L9"]);
    let wave = || stored.wave(vec![rig.target(&stored, 0, &[0])], true);
    let (download, lanes) = Download::open(1);
    std::thread::scope(|scope| {
        let reading = scope.spawn(|| rig.fleet.read(Arc::new(wave()), vec![download.clone()]));
        eventually("the consumer is full", || lanes[0].is_full());
        rig.sites[0].control.cut.store(true, Relaxed);
        eventually("the lease runs out", || rig.health(0).running_waves == 0);
        let report = reading.join().unwrap();
        assert_eq!(report.failures[0].1.cause, Cause::Unreachable);
    });
    assert!(rig.health(0).delivered_bytes < 40 * MIB as u64);
    let metrics = rig.client(0, Role::Monitor, 0).call("GET", "/metrics", None).unwrap();
    assert!(
        std::io::read_to_string(metrics).unwrap().contains("\nentail_leases_expired_total 1\n")
    );

    rig.sites[0].cut(false);
    eventually("it is up again", || rig.fleet.nodes()[0].up);
    let frames = std::thread::spawn(move || Vec::from_iter(&lanes[0]));
    rig.read_all(wave(), &download);
    drop(download);
    stored.assert_got(&frames.join().unwrap(), 0..1, true);
}

#[test]
fn a_node_cut_off_from_its_planner_stops_sealing() {
    let rig = Rig::new("A", 3, 8);
    let lease = entail_codec::keys::KeyTree::new(
        entail_codec::ArchiveId([1; 16]),
        entail_codec::keys::Secret([1; 32]),
    );
    let inlet =
        rig.fleet.ingest(lease.lease(1, 0).unwrap(), Default::default(), Box::new(|_| true));
    let mut outbox = entail_wave::Outbox::new(inlet.unwrap().open().unwrap());
    rig.sites[0].control.cut.store(true, Relaxed);
    let failure =
        std::iter::repeat_with(|| outbox.write(&[0; 4096])).find_map(Result::err).unwrap();
    assert!(failure.message.contains("has lost its planner"), "{failure}");
    rig.sites[0].cut(false);
    rig.assert_idle();
}

#[test]
fn a_ticket_lets_in_one_holder_and_a_consumer_that_never_comes_is_given_up() {
    let rig = Rig::new("A", 4, 8);
    let stored = rig.store(&[&[MIB]], &["A00001L9"]);
    let read = |download| {
        rig.fleet
            .read(Arc::new(stored.wave(vec![rig.target(&stored, 0, &[0])], false)), vec![download])
    };
    let report = read(Download::elsewhere(drop, Cancel::default()));
    assert!(report.failures[0].1.message.contains("the client is not connected"), "{report:?}");

    let (invite, tickets) = flume::unbounded();
    std::thread::scope(|scope| {
        let reading = scope
            .spawn(|| read(Download::elsewhere(move |t| drop(invite.send(t)), Cancel::default())));
        let ticket = tickets.recv().unwrap();
        let second_comer = |_: Option<&_>, _| {
            let refusal = ticket.receive(|_, _| panic!("it was let in")).unwrap_err();
            assert!(refusal.message.contains("does not know this ticket"), "{refusal}");
            Ok(true)
        };
        ticket.receive(second_comer).unwrap();
        assert!(reading.join().unwrap().missed.is_empty());
    });

    // The planner has yet to hear that this one has gone.
    let (download, lanes) = Download::open(1);
    drop(lanes);
    let download = Download::elsewhere(move |ticket| download.pull(ticket), Cancel::default());
    assert_eq!(read(download).failures[0].1.cause, Cause::Cancelled);
    rig.assert_idle();
}
