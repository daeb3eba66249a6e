//! Tells each planner where this node is, and learns from them which archive it serves.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use entail_net::{CallError, Client, Role};
use entail_wave::{Announcement, Cancel, Failure, Welcome};
use parking_lot::Mutex;

use crate::{Options, failure};

const EVERY: Duration = Duration::from_secs(2);
/// While a planner is away, or is a standby.
const RETRY_AFTER: Duration = Duration::from_millis(250);
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub struct Announcer(Arc<Shared>);

struct Shared {
    announcement: Announcement,
    /// Lets the node start while its planner is away.
    file: PathBuf,
    archive: Mutex<Option<Welcome>>,
    fault: Mutex<Option<Failure>>,
    stopped: Cancel,
}

impl Announcer {
    pub fn start(options: &Options, announcement: Announcement) -> Result<Self, Failure> {
        let file = options.state.join("archive.json");
        let remembered = || serde_json::from_slice(&fs::read(&file).ok()?).ok();
        let archive = options.archive.or_else(remembered);
        if archive.is_none() && options.planners.is_empty() {
            return Err(failure("this node has yet to learn its archive; give --planner URL"));
        }
        let (archive, fault, stopped) = (Mutex::new(archive), Mutex::default(), Cancel::default());
        let announcer = Self(Arc::new(Shared { announcement, file, archive, fault, stopped }));
        for url in &options.planners {
            let client = Client::new(url, &Role::Planner.dns_name(), None, Some(&options.identity));
            let (client, shared) = (client.map_err(failure)?, announcer.0.clone());
            std::thread::spawn(move || shared.announce_to(&client.with_timeout(ANSWER_WITHIN)));
        }
        Ok(announcer)
    }

    pub fn archive(&self) -> Option<Welcome> {
        *self.0.archive.lock()
    }

    /// Why the node must not go on.
    pub fn fault(&self) -> Option<Failure> {
        self.0.fault.lock().clone()
    }

    pub fn stop(&self) {
        self.0.stopped.set();
    }
}

impl Drop for Announcer {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn announce_to(&self, planner: &Client) {
        let mut last_news = String::new();
        while !self.stopped.is_set() {
            let answer = planner.send::<Welcome>("POST", "/v1/nodes", &self.announcement);
            let refused =
                answer.as_ref().is_err_and(|e| e.status().is_some_and(|status| status < 500));
            let news = match &answer {
                Ok(_) => format!("the planner at {} knows this node", planner.url()),
                Err(CallError::Unanswered { .. }) => format!("waiting for {}", planner.url()),
                Err(error) => format!("the planner at {} says: {error}", planner.url()),
            };
            match &answer {
                _ if news == last_news => {}
                Err(CallError::Unanswered { cause, .. }) => tracing::warn!("{news}: {cause}"),
                _ if refused => tracing::warn!("{news}"),
                _ => tracing::info!("{news}"),
            }
            last_news = news;
            let pause = if answer.is_ok() || refused { EVERY } else { RETRY_AFTER };
            answer.into_iter().for_each(|welcome| self.learn(welcome, planner.url()));
            std::thread::sleep(pause);
        }
    }

    fn learn(&self, welcome: Welcome, url: &str) {
        let mut archive = self.archive.lock();
        match *archive {
            Some(known) if known == welcome => {}
            Some(known) => {
                *self.fault.lock() = Some(failure(format!(
                    "this node serves archive {}, but the planner at {url} has archive {}",
                    known.archive, welcome.archive
                )));
            }
            None => {
                // If it is lost or torn, a planner is asked again.
                let text = serde_json::to_vec(&welcome).expect("it is plain data");
                fs::write(&self.file, text)
                    .unwrap_or_else(|e| tracing::warn!("{}: {e}", self.file.display()));
                *archive = Some(welcome);
            }
        }
    }
}
