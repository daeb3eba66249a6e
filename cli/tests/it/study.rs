//! A study's collection, a board of two, and Purposes over it.

use serde_json::Value;

use crate::site::{Ran, Site};

const PROSE: &str = include_str!("../../../LICENSE");

impl Site {
    /// `p00` to `p29`, each a consent unit with a note and a scan. Those that are even are in the north.
    pub fn study() -> Self {
        let site = Self::bare();
        site.ok("init --stage-size 512MiB --xorb-size 1MiB");
        let (mut labels, mut words) = ("path,unit,site,age\n".to_owned(), PROSE.split_whitespace());
        for donor in 0..30 {
            site.put(&format!("p{donor:02}/scan"), 3000 + donor);
            let note = Vec::from_iter(words.by_ref().take(20 + donor)).join(" ");
            std::fs::write(site.path(&format!("src/p{donor:02}/note.txt")), note).unwrap();
            let place = ["north", "south"][donor % 2];
            labels += &format!("p{donor:02},donor-{donor:02},{place},{}\n", 20 + donor);
        }
        std::fs::write(site.path("labels"), labels).unwrap();
        site.sh("echo a long enough phrase > phrase");
        let site = site.with_env("ENTAIL_PASSPHRASE_FILE", "phrase");
        site.sh("entail archive src data --manifest labels --provenance instrument
                 entail set-board --threshold 1 ethics=$(entail key approver new ethics.key)");
        site
    }

    /// Has a Purpose approved, and a token for it put in the file `name`. Returns its id.
    #[track_caller]
    pub fn purpose(&self, name: &str, terms: &str) -> String {
        self.line(&format!(
            "id=$(entail request-purpose {terms} --authority IRB-{name} --until 30d)
             entail approve-purpose $id $(entail key approve $id --key ethics.key) >&2
             entail mint $id {name} > {name}; echo $id"
        ))
    }

    /// What a script prints, with no line end.
    #[track_caller]
    pub fn line(&self, script: &str) -> String {
        self.sh(script).trim().to_owned()
    }

    /// The reply to a command, whatever its status. It is quoted as for a shell.
    #[track_caller]
    pub fn reply(&self, token: &str, command: &str) -> Value {
        self.bash(&format!("entail --json --token-file {token} {command}")).reply()
    }

    /// Makes a call that a refusal or an offer has suggested, as it is.
    #[track_caller]
    pub fn submit(&self, token: &str, rewrite: &Value) -> Value {
        self.reply(token, &format!("call {} '{}'", text(&rewrite["verb"]), rewrite["request"]))
    }

    #[track_caller]
    pub fn cite(&self, selector: &str) -> String {
        self.line(&format!("entail freeze data --select '{selector}'"))
    }

    /// How many files a Purpose has seen, exactly.
    #[track_caller]
    pub fn covered(&self, purpose: &str) -> u64 {
        self.json(&format!("coverage {purpose}"))["covered"]["leaves"].as_u64().unwrap()
    }
}

impl Ran {
    /// A result, or a refusal.
    #[track_caller]
    pub fn reply(&self) -> Value {
        let reply: Value =
            serde_json::from_slice(&self.out).unwrap_or_else(|_| panic!("{}", self.err));
        reply.get("refused").unwrap_or(&reply).clone()
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
