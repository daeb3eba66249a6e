//! What every verb shares: the home, the form of output, signals and the progress bar.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
};

use anyhow::{Context as _, Result};
use entail_api::{
    Call, Error, Planner,
    verbs::{Verb, ask},
};
use entail_client::{Client, Progress};
use entail_home::{Home, Session};
use entail_wave::{Barcode, Cancel, Usage};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

use crate::print;

/// Status 1, when the reasons have already been printed.
#[derive(Debug)]
pub struct Incomplete;

impl std::fmt::Display for Incomplete {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("incomplete")
    }
}

impl std::error::Error for Incomplete {}

pub fn complete_if(complete: bool) -> Result<()> {
    if complete { Ok(()) } else { Err(Incomplete.into()) }
}

/// Status 2.
pub fn bad_usage(message: &str) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).into()
}

pub fn barcode(text: &str) -> Result<Barcode, String> {
    Ok(Barcode(text.trim().to_uppercase()))
}

/// What a job used, if that is known.
pub struct Cost {
    pub usage: Option<Usage>,
    pub simulated: bool,
}

pub struct Context {
    home: Option<PathBuf>,
    pub json: bool,
    pub cancel: Cancel,
}

impl Context {
    pub fn new(home: Option<PathBuf>, json: bool, verbose: u8) -> Self {
        print::start_logging(verbose);
        Self { home, json, cancel: Cancel::default() }
    }

    pub fn home_path(&self) -> Result<PathBuf> {
        let data =
            std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let data = data.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
        self.home
            .clone()
            .or(data.map(|data| data.join("entail")))
            .context("give --home, or set ENTAIL_HOME")
    }

    pub fn home(&self) -> Result<Home> {
        Ok(Home::open(&self.home_path()?)?)
    }

    /// From here on the first Ctrl-C stops the work tidily, and a second at once.
    pub fn catch_signals(&self) -> Result<()> {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, self.cancel.0.clone())?;
            signal_hook::flag::register(signal, self.cancel.0.clone())?;
        }
        // A write past `ulimit -f` then fails like any other, rather than ending the process.
        signal_hook::flag::register(SIGXFSZ, Cancel::default().0)?;
        Ok(())
    }

    pub fn session(&self, home: &Home) -> Result<Session> {
        let session = home.session(&self.cancel)?;
        self.catch_signals()?;
        if home.simulator.is_some() {
            print::log("The library is simulated: its cartridges are files in the home.");
        }
        Ok(session)
    }

    /// Runs a client's job under a progress bar, and puts the cartridges away.
    pub fn as_client<T>(
        &self,
        work: impl FnOnce(Client<'_>) -> entail_api::Result<T>,
    ) -> Result<(T, Cost)> {
        let session = self.session(&self.home()?)?;
        let result = with_bar(|progress| {
            work(Client { planner: &session.planner, progress, cancel: &self.cancel })
        });
        Ok((
            result?,
            Cost {
                usage: Some(session.planner.park()),
                simulated: session.home.simulator.is_some(),
            },
        ))
    }

    /// A planner for what changes nothing and uses no drive.
    pub fn looking(&self) -> Result<Arc<dyn Planner>> {
        Ok(Arc::new(self.home()?.looking()))
    }

    pub fn call(&self) -> Call {
        entail_client::call(&self.cancel)
    }

    pub fn ask<V: Verb>(&self, verb: &V) -> Result<V::Reply> {
        if V::ONLY_LOOKS {
            return self.refusing(ask(&*self.looking()?, verb, &self.call()));
        }
        let session = self.home()?.session(&self.cancel)?;
        self.catch_signals()?;
        self.refusing(ask(&session.planner, verb, &self.call()))
    }

    /// With --json, a conflict or a refusal is also a result.
    pub fn refusing<T>(&self, result: entail_api::Result<T>) -> Result<T> {
        if let (true, Err(error @ (Error::Conflict(_) | Error::Refused(_)))) = (self.json, &result)
        {
            self.emit(error, String::new)?;
        }
        Ok(result?)
    }

    /// The folders that are never archived.
    pub fn private_folders(&self) -> Vec<PathBuf> {
        self.home().map(|home| home.private_folders()).unwrap_or_default()
    }

    /// Makes a home with a simulated library, unless there is a home.
    pub fn provide_home(&self) -> Result<()> {
        let path = self.home_path()?;
        if !Home::exists(&path) {
            let home =
                Home::create(&path, &Default::default(), Default::default(), &Default::default())?;
            print::log(crate::init::made(&home));
        }
        Ok(())
    }

    /// For a dry run: this one or, if it has no home, one with a new home in `scratch`.
    pub fn or_in(&self, scratch: &Path) -> Result<Self> {
        let mut home = self.home.clone();
        if !Home::exists(&self.home_path()?) {
            home = Some(
                Home::create(
                    scratch,
                    &Default::default(),
                    Default::default(),
                    &Default::default(),
                )?
                .path,
            );
        }
        Ok(Self { home, json: self.json, cancel: self.cancel.clone() })
    }

    /// Prints a result, as JSON or as `text`.
    pub fn emit(&self, result: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        print::out(&if self.json { serde_json::to_string_pretty(result)? } else { text() })
    }
}

/// The bar shows only on a terminal.
pub fn with_bar<T>(work: impl FnOnce(&Progress) -> T) -> T {
    let (progress, (working, over)) = (&Progress::default(), mpsc::channel::<()>());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let bar = print::BARS.add(ProgressBar::no_length());
            let style = |template| ProgressStyle::with_template(template).expect("the templates are sound");
            let flowing = style("{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left");
            let unsized_stream = style("{spinner} {decimal_bytes}, {decimal_bytes_per_sec}");
            let waiting = style("{spinner} {decimal_bytes}; waiting for the tapes, {elapsed}");
            while over.recv_timeout(Cancel::POLL) == Err(RecvTimeoutError::Timeout) {
                let (done, total) = progress.bytes();
                let style = match done.cmp(&total) {
                    std::cmp::Ordering::Less => &flowing,
                    std::cmp::Ordering::Equal => &waiting,
                    std::cmp::Ordering::Greater => &unsized_stream,
                };
                bar.set_style(style.clone());
                bar.set_length(total);
                bar.set_position(done);
            }
            bar.finish_and_clear();
        });
        let _working = working;
        work(progress)
    })
}
