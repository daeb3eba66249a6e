//! The control plane, called directly.

use std::sync::Arc;

use entail_net::{Client, Role};
use entail_wave::{Cause, Event, Node, Outcome, WaveState, Work};
use serde_json::{Value, json};

use crate::rig::{MIB, Rig};

fn submit(client: &Client, id: &str, work: &impl serde::Serialize) -> Result<WaveState, u16> {
    client.send("PUT", &format!("/v1/waves/{id}"), work).map_err(|error| error.status().unwrap())
}

/// Takes whatever its streams send.
fn outcome(client: &Client, id: &str) -> Outcome {
    let mut after = 0;
    loop {
        let state: WaveState =
            client.get(&format!("/v1/waves/{id}?after={after}&wait_ms=1000")).unwrap();
        after = state.next;
        for event in state.events {
            client.send::<()>("POST", "/v1/release", &event.tiles()).unwrap();
            if let Event::Ticket { ticket, .. } = event {
                std::thread::spawn(move || ticket.receive(|_, _| Ok(true)));
            }
        }
        if let Some(outcome) = state.outcome {
            return outcome;
        }
    }
}

#[test]
fn only_a_planner_sends_waves_and_only_the_archives_certificates_read_anything() {
    let rig = Rig::new("A", 60, 8);
    for role in [Role::Node, Role::Monitor] {
        let client = rig.client(0, role, 9);
        assert_eq!(submit(&client, "w", &Work::Park).unwrap_err(), 403);
        assert_eq!(client.get::<Value>("/v1/drives").unwrap_err().status(), Some(403));
        let description: Value = client.get("/openapi.json").unwrap();
        let text = description.to_string();
        for name in
            text.split("#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap())
        {
            assert!(
                description["components"]["schemas"][name].is_object(),
                "{name} is not described"
            );
        }
    }
    assert!(rig.health(0).epoch < 9);
    let (own, other) = (rig.identity(Role::Planner, "p"), tempfile::tempdir().unwrap());
    entail_net::provide(other.path(), "p").unwrap();
    let stranger = crate::rig::identity(other.path(), Role::Planner, "p");
    for (server, identity) in
        [("node.entail", None), ("node.entail", Some(&stranger)), ("planner.entail", Some(&own))]
    {
        let client = Client::new(&rig.url(0), server, Some(own.trust()), identity).unwrap();
        assert_eq!(client.get::<Value>("/v1/health").unwrap_err().status(), None);
    }
}

#[test]
fn a_wave_runs_once_even_across_a_restart_and_the_journal_has_no_secret() {
    let mut rig = Rig::new("A", 60, 8);
    let (write, mut stored) = rig.plan(&[&[MIB]], &["A00001L9"]);
    let passes = |rig: &Rig| {
        let client = rig.client(0, Role::Planner, 1);
        submit(&client, "w", &Work::Write(write.clone())).unwrap();
        let Outcome::Written(report) = outcome(&client, "w") else { panic!() };
        report.passes
    };
    let first = passes(&rig);
    let written =
        |rig: &Rig| rig.health(0).drives.iter().map(|drive| drive.written_bytes).sum::<u64>();
    assert_eq!(
        (passes(&rig), written(&rig)),
        (first.clone(), first[0].as_ref().unwrap().written_bytes)
    );
    stored.blocks = first[0].clone().unwrap().blocks;
    let target = rig.target(&stored, 0, &[0]);
    let secrets =
        [json!(target.pieces[0].key), json!(target.pieces[0].object)].map(|s| s.to_string());
    rig.recall(stored.wave(vec![target], false));
    rig.fleet.contents(&[stored.volumes[0].barcode.clone()]);

    rig.sites[0].stop();
    let path = rig.sites[0].home.join("node/journal.jsonl");
    let journal = std::fs::read_to_string(&path).unwrap();
    assert!(journal.contains("\"read\"") && !secrets.iter().any(|secret| journal.contains(secret)));
    std::fs::write(path, journal + "{\"wave\":{\"id\":\"torn").unwrap();
    rig.start(0);
    assert_eq!((passes(&rig), written(&rig)), (first, 0));
}

#[test]
fn a_new_epoch_frees_the_stage_and_fences_the_old_planner_for_good() {
    let mut rig = Rig::new("A", 60, 8);
    let (write, _) = rig.plan(&[&[3 * MIB]], &["A00001L9"]);
    let (old, tiles) = (rig.client(0, Role::Planner, 1), Vec::from_iter(write.tiles().copied()));
    while rig.health(0).running_waves > 0 {
        std::thread::yield_now();
    }
    submit(&old, "offer", &Work::Offer(tiles)).unwrap();
    assert_eq!((rig.health(0).stage_used_tiles, rig.health(0).running_waves), (4, 1));
    rig.client(0, Role::Planner, 2).send::<Value>("PUT", "/v1/epoch", &()).unwrap();
    rig.assert_idle();
    let failure = rig.fleet.write(Arc::new(write)).passes.remove(0).unwrap_err();
    assert!(failure.cause == Cause::Node && rig.fleet.is_fenced(), "{failure}");
    rig.sites[0].stop();
    rig.start(0);
    assert_eq!(submit(&rig.client(0, Role::Planner, 1), "late", &Work::Park).unwrap_err(), 409);
}

#[test]
fn old_waves_are_forgotten_and_the_journal_stays_short() {
    let rig = Rig::new("A", 60, 8);
    let (client, id) = (rig.client(0, Role::Planner, 1), |number: usize| format!("{number:064}"));
    for number in 0..5000 {
        while submit(&client, &id(number), &Work::Park).is_err_and(|status| status == 429) {}
    }
    rig.assert_idle();
    let state = |number| client.get::<WaveState>(&format!("/v1/waves/{}", id(number)));
    assert!(state(4999).is_ok() && state(0).unwrap_err().status() == Some(404));
    let journal = std::fs::read_to_string(rig.sites[0].home.join("node/journal.jsonl")).unwrap();
    assert!(journal.starts_with("{\"epoch\":1}") && !journal.contains(&id(0)));
}

/// Every wave that differs from `value` in one number or one list.
fn mutants(value: &Value) -> Vec<Value> {
    let replacing = |put: &dyn Fn(Value) -> Value, inner: &Value| {
        Vec::from_iter(mutants(inner).into_iter().map(put))
    };
    match value {
        Value::Number(n) => {
            let n = n.as_u64().unwrap();
            let odd =
                [0, 1, n / 2, n.saturating_add(1), 65_535, 64 << 20, u32::MAX.into(), u64::MAX];
            odd.map(Value::from).into()
        }
        Value::Array(items) if items.len() == 32 => Vec::new(),
        Value::Array(items) => {
            let with =
                |new| Value::Array([new].into_iter().chain(items[1..].iter().cloned()).collect());
            let inner = items.first().map(|first| replacing(&with, first)).unwrap_or_default();
            [json!([]), json!([&items[..], items].concat())].into_iter().chain(inner).collect()
        }
        Value::Object(fields) => {
            let vary = |(name, inner): (&String, &Value)| {
                let with = |new| {
                    Value::Object(fields.clone().into_iter().chain([(name.clone(), new)]).collect())
                };
                replacing(&with, inner)
            };
            fields.iter().flat_map(vary).collect()
        }
        Value::Null => vec![json!(1), json!({ "start": 0, "end": 100 })],
        _ => Vec::new(),
    }
}

#[test]
fn an_unsound_wave_is_refused_or_fails_and_the_node_carries_on() {
    let rig = Rig::new("A", 60, 16);
    let stored = rig.store(&[&[70_000, 300_000], &[9]], &["A00001L9", "A00002L9", "A00003L9"]);
    let (write, _) = rig.plan(&[&[100], &[200]], &["A00004L9", "A00002L9", "A00003L9"]);
    let read = |members: &[usize]| {
        let wave = stored.wave(vec![rig.target(&stored, 0, members)], members.len() > 1);
        Work::Read { wave, streams: 1, summands: Vec::new() }
    };
    let scrub = entail_wave::ScrubMount {
        volume: stored.volumes[0].clone(),
        fragments: vec![(stored.fragment(0), [0; 32])],
        challenges: vec![],
    };
    let tiles = write.tiles().copied().collect();
    let sound = [
        read(&[0]),
        read(&[1, 2]),
        Work::Offer(tiles),
        Work::Scrub(vec![scrub]),
        Work::Write(write),
    ];
    let (client, mut refused, mut ran) = (rig.client(0, Role::Planner, 1), 0, 0);
    for (id, mutant) in sound.iter().flat_map(|work| mutants(&json!(work))).enumerate() {
        match submit(&client, &id.to_string(), &mutant) {
            Ok(_) => (ran += 1, outcome(&client, &id.to_string())).0,
            Err(400 | 422) => refused += 1,
            Err(status) => panic!("{status} for {mutant}"),
        }
    }
    assert!(refused > 100 && ran > 100, "{refused} refused, {ran} ran");
    stored.assert_got(
        &rig.recall(stored.wave(vec![rig.target(&stored, 0, &[0])], false)).0,
        0..2,
        false,
    );
    let error =
        client.send::<Value>("PUT", "/v1/waves/x", &json!({ "dismount": 424242 })).unwrap_err();
    assert_eq!(error.to_string(), "the body is malformed: expected a string at line 1 column 18");
}
