//! A node's HTTP control plane and its journal.
//!
//! It is one tokio-uring thread that never waits for a drive or a shard. Each wave runs on a thread of
//! its own and leaves events for the planner to collect. A wave lives on a lease: unless the planner
//! renews that, it is cancelled, and its keys go with it.

mod access;
mod announce;
mod api;
pub mod journal;
mod metrics;
mod operator;
mod status;
mod waves;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use entail_net::{Identity, Limits, Security, Server, systemd};
use entail_node::{Layout, Listening, LocalNode};
use entail_wave::{Announcement, Cancel, Cause, Failure, Node, Welcome, limits, wire::Patience};
use futures_lite::FutureExt;
pub use operator::{Action, Operator};

use crate::{announce::Announcer, journal::Journal, metrics::Latencies, waves::Waves};

/// A shard that takes longer than this over a task is thought dead.
const SHARD_ANSWERS_WITHIN: Duration = Duration::from_secs(20);

pub struct Options {
    pub identity: Identity,
    pub site: String,
    pub listen: SocketAddr,
    /// `HOST` or `HOST:PORT` at which others find it, if that is not where it listens.
    pub advertise: Option<String>,
    /// The URLs to announce itself to.
    pub planners: Vec<String>,
    /// The archive, if that is known without a planner.
    pub archive: Option<Welcome>,
    pub lease: Duration,
    /// How long a pass may go on once the node is told to stop.
    pub stop_after: Duration,
    /// For its journal, its address and what it knows of its archive.
    pub state: PathBuf,
}

struct Served {
    node: LocalNode,
    waves: Waves,
    latencies: Latencies,
    boot: String,
}

/// Serves the node that `start` makes once the archive is known, until `stop` is set.
pub fn serve(
    options: Options,
    start: impl FnOnce(Welcome) -> Result<LocalNode, Failure> + Send + 'static,
    stop: &Cancel,
) -> Result<(), Failure> {
    let identity = options.identity.clone();
    let security = Security::Tls { identity, certificate_required: true };
    let limits = Limits { connections: 2048, body_bytes: limits::BODY_BYTES, ..Limits::default() };
    let server = Server::bind(options.listen, security, limits).map_err(failure)?;
    std::fs::create_dir_all(&options.state).map_err(at(&options.state))?;
    let runtime = tokio_uring::Runtime::new(&tokio_uring::builder()).map_err(|error| {
        failure(format!("cannot start io_uring: {error}; 'entail doctor' says how to allow it"))
    })?;
    runtime.block_on(run(server, options, start, stop))
}

/// Where shards listen and are found, unless they say otherwise, and the port advertised for the rest.
pub fn layout(listen: SocketAddr, advertise: Option<&str>) -> Result<(Layout, u16), Failure> {
    let ip = listen.ip();
    let (host, port) = match advertise {
        Some(address) => Layout::split(address)?,
        None if ip.is_unspecified() => {
            return Err(failure(format!(
                "nobody can dial {ip}; set node.advertise in entail.toml"
            )));
        }
        None => (Layout::host_of(ip), None),
    };
    Ok((Layout { ip, host }, port.unwrap_or(listen.port())))
}

async fn run(
    server: Server,
    options: Options,
    start: impl FnOnce(Welcome) -> Result<LocalNode, Failure> + Send + 'static,
    stop: &Cancel,
) -> Result<(), Failure> {
    let Options { identity, site, lease, state, .. } = &options;
    let (layout, port) = layout(server.address(), options.advertise.as_deref())?;
    let (name, address) = (identity.peer().name.clone(), format!("{}:{port}", layout.host));
    let announcer = Announcer::start(&options, Announcement { name, site: site.clone(), address })?;
    let listening = Listening {
        tls: identity.server_config(false),
        server: identity.peer().dns_name(),
        authority: identity.trust().pem().to_owned(),
        patience: Patience((*lease / 3).as_millis() as u32),
    };
    let starting = async {
        systemd::ready("starting");
        until(|| stop.is_set() || announcer.archive().is_some()).await;
        let Some(archive) = announcer.archive().filter(|_| !stop.is_set()) else { return Ok(None) };
        let node = blocking(move || start(archive)).await?;
        node.listen(&listening, &layout).map(|()| Some(node))
    };
    let Some(node) = starting.or(never(systemd::watchdog(|| true))).await? else { return Ok(()) };

    let (journal, records) = Journal::open(state).await?;
    let waves = Waves::new(journal, records, *lease);
    let boot = format!("{:016x}", rand::random::<u64>());
    let served = Arc::new(Served { node, waves, latencies: Latencies::default(), boot });
    let _address = operator::publish(state, server.address())?;
    tracing::info!("node {} listens on https://{}", identity.peer().name, server.address());
    systemd::ready("serving");
    let stopped = async {
        until(|| stop.is_set() || announcer.fault().is_some()).await;
        systemd::stopping();
        announcer.stop();
        served.waves.wind_down(options.stop_after).await;
        let served = served.clone();
        blocking(move || served.node.park()).await;
    };
    let stopped = stopped.or(never(served.waves.expire_leases())).or(never(watch_shards(&served)));
    server.serve(api::router(served.clone()), stopped).await.map_err(failure)?;
    announcer.fault().map_or(Ok(()), Err)
}

/// Feeds systemd's watchdog for as long as the shards answer.
async fn watch_shards(served: &Arc<Served>) {
    let alive = std::sync::atomic::AtomicBool::new(true);
    let probe = async {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            let served = served.clone();
            alive
                .store(blocking(move || served.node.is_alive(SHARD_ANSWERS_WITHIN)).await, Relaxed);
        }
    };
    systemd::watchdog(|| alive.load(Relaxed)).or(probe).await;
}

async fn never<T>(chore: impl Future<Output = ()>) -> T {
    chore.await;
    std::future::pending().await
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Keeps `work` off the control plane's thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("it is not aborted, and does not panic")
}

fn failure(message: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::Node, message)
}

fn at(path: &std::path::Path) -> impl Fn(std::io::Error) -> Failure {
    move |error| failure(format!("{}: {error}", path.display()))
}
