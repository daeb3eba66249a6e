//! No verb tells a Purpose anything of what is outside its scope.

use entail_api::verbs::agents_verbs;
use serde_json::{Value, json};

use crate::{site::Site, study::text};

/// Ids of things that the Purpose may not see, or of things that were never there.
struct Others {
    collection: String,
    version: &'static str,
    citations: [String; 2],
    cut: String,
    purpose: String,
    job: String,
    residency: String,
    intent: String,
    task: String,
    derivation: String,
}

impl Others {
    fn names(&self) -> Vec<&str> {
        let Self {
            collection,
            version,
            citations: [one, other],
            cut,
            purpose,
            job,
            residency,
            intent,
            task,
            derivation,
        } = self;
        vec![
            one, other, cut, purpose, job, residency, intent, task, derivation, version, collection,
        ]
    }

    /// The same in form, and nobody's.
    fn absent(&self) -> Self {
        let alter = |id: &String| format!("{}{}", &id[..id.len() - 8], "0badf00d");
        let [cut, purpose, job, residency, intent, task, derivation] = [
            &self.cut,
            &self.purpose,
            &self.job,
            &self.residency,
            &self.intent,
            &self.task,
            &self.derivation,
        ]
        .map(alter);
        let citations = self.citations.each_ref().map(alter);
        Self {
            collection: "nothing".into(),
            version: "data@9",
            citations,
            cut,
            purpose,
            job,
            residency,
            intent,
            task,
            derivation,
        }
    }

    fn calls(&self, transform: &str, image: &str) -> Vec<(&'static str, Value)> {
        let Self {
            collection,
            version,
            citations,
            cut,
            purpose,
            job,
            residency,
            intent,
            task,
            derivation,
        } = self;
        let mut calls = vec![
            ("describe", json!({ "collection": collection })),
            ("versions", json!({ "collection": collection })),
            ("freeze", json!({ "cut": cut })),
            ("coverage", json!({ "purpose": purpose })),
            ("receipts", json!({ "purpose": purpose })),
            ("receipts", json!({ "id": job })),
            ("revoke", json!({ "point": purpose })),
            ("verify", json!({ "subject": job })),
            ("job_status", json!({ "job": job })),
            ("open", json!({ "job": job })),
            ("cancel", json!({ "job": job })),
            ("attach", json!({ "residency": residency })),
            ("intent_status", json!({ "intent": intent })),
            ("withdraw_intent", json!({ "intent": intent })),
            ("task_status", json!({ "task": task })),
            ("open_task", json!({ "idem_key": "k", "parent": task })),
            ("derive", json!({ "transform": transform, "task": task })),
            ("entail", json!({ "derivation": derivation })),
            ("evict", json!({ "derivation": derivation })),
            ("pin", json!({ "derivation": derivation, "until": "1d" })),
            ("promote", json!({ "derivation": derivation, "collection": "data" })),
        ];
        for id in [job, residency, task] {
            calls.extend([
                ("release", json!({ "id": id })),
                ("extend", json!({ "id": id, "lease": "1d" })),
            ]);
        }
        for version in [collection.as_str(), version] {
            calls.extend([
                ("diff", json!({ "from": version })),
                ("cut", json!({ "versions": [version] })),
                ("freeze", json!({ "versions": [version] })),
                ("ask", json!({ "question": "count", "versions": [version] })),
                (
                    "request_purpose",
                    json!({ "scope": [version], "authority": "x", "until": "2099-01-01T00:00Z" }),
                ),
                ("localise", json!({ "target": version, "locus": "here" })),
                ("challenge", json!({ "subject": version })),
            ]);
        }
        for target in citations.iter().chain([derivation]) {
            calls.extend(["prospect", "realise"].map(|verb| (verb, json!({ "target": target }))));
            calls.extend(
                ["verify", "attest", "challenge"].map(|verb| (verb, json!({ "subject": target }))),
            );
            calls.push(("intend", json!({ "target": target, "latest": "1d" })));
            calls.push(("derive", json!({ "transform": transform, "inputs": [image, target] })));
        }
        for citation in citations {
            let verbs = ["shape", "resolve_citation", "certificate", "enumerate"];
            calls.extend(verbs.map(|verb| (verb, json!({ "citation": citation }))));
            calls.push(("compose", json!({ "op": "union", "inputs": [citation, citation] })));
            calls.push(("register_transform", json!({ "image": citation })));
        }
        calls
    }
}

#[test]
fn what_is_out_of_scope_is_answered_exactly_as_what_is_not_there() {
    let site = Site::study();
    site.put("later", 10);
    site.sh("entail archive src data --note classified; entail archive src secrets; tar -cf image.tar labels");
    site.purpose("agent", r#"data@1 --select 'attr("site", "north")'"#);
    let purpose = site.purpose("rival", "data secrets");
    let transform = site.line("entail register-transform --image image.tar -- /bin/true");
    let image = site.json("transforms")[0]["image"].take();
    let rival = |command: &str| site.line(&format!("entail --token-file rival {command}"));
    let citations = [site.line("entail freeze data@1"), site.line("entail freeze secrets")];
    let job = site.reply("rival", &format!("realise {}", citations[1]));
    let hidden = Others {
        collection: "secrets".into(),
        version: "data@2",
        cut: text(&site.json("cut secrets")["id"]).into(),
        job: text(&job["id"]).into(),
        residency: text(&job["residency"]["id"]).into(),
        intent: rival(&format!("intend {} --earliest 1d --latest 2d", citations[0])),
        task: rival("open-task theirs"),
        derivation: rival(&format!("derive {transform} {}", citations[1])),
        citations,
        purpose,
    };
    let answers = |others: &Others| {
        let calls = others.calls(&transform, text(&image));
        let script = calls.iter().map(|(verb, request)| {
            format!(
                "entail --json --token-file agent call {verb} '{request}' 2>&1 || true; echo ====\n"
            )
        });
        let said = others
            .names()
            .into_iter()
            .fold(site.sh(&script.collect::<String>()), |said, name| said.replace(name, "X"));
        Vec::from_iter(
            calls
                .into_iter()
                .zip(said.split("===="))
                .map(|((verb, _), said)| (verb, said.to_owned())),
        )
    };
    let said = answers(&hidden);
    for (hidden, absent) in said.iter().zip(answers(&hidden.absent())) {
        // A new Purpose's id is random.
        let steady = |said: &str| {
            said.lines().filter(|line| !line.starts_with("  \"id\"")).collect::<String>()
        };
        assert_eq!(steady(&hidden.1), steady(&absent.1), "{}", absent.0);
        assert!(
            !absent.1.contains("missing field") && !absent.1.contains("unknown field"),
            "{absent:#?}"
        );
    }
    assert_eq!(site.reply("rival", &format!("job-status {}", hidden.job))["state"], "ready");

    // These name nothing, or only what it may see.
    let open = [
        "collections",
        "capabilities",
        "calendar",
        "offers",
        "transforms",
        "attest",
        "receipts",
        "coverage",
    ];
    let mut told =
        open.map(|verb| site.reply("agent", &format!("call {verb}")).to_string()).concat();
    let own = site.reply("agent", "freeze data")["citation"].take();
    for command in [
        "describe data",
        "versions data",
        "diff data@1",
        "ask histogram data --field site",
        &format!("enumerate {}", text(&own)),
    ] {
        told += &site.reply("agent", command).to_string();
    }
    assert!(told.contains("p02/scan"), "{told}");
    let names = hidden.names();
    for secret in
        ["south", "p01", "donor-01", "classified", "later", "E0000", "rival"].iter().chain(&names)
    {
        assert!(!told.contains(secret), "{secret} in {told}");
    }
    let tried = |verb: &&str| said.iter().any(|(own, _)| own == verb) || open.contains(verb);
    assert_eq!(Vec::from_iter(agents_verbs().filter(|verb| !tried(verb))), ["attenuate"]);
}
