//! Serves a router over HTTP/1.1, on any tokio runtime.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{Router, extract::DefaultBodyLimit, middleware};
use futures_lite::future::or;
use hyper::{Request, body::Incoming, service::Service};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::{Caller, Error, Identity, Limits, Peer, Trust, guard::Guard};

pub enum Security {
    /// On loopback only. A [`crate::Client`] with an identity proves it in a header.
    Plain(Trust),
    Tls {
        identity: Identity,
        certificate_required: bool,
    },
}

pub struct Server {
    listener: std::net::TcpListener,
    address: SocketAddr,
    security: Security,
    limits: Limits,
}

impl Server {
    /// Needs no runtime.
    pub fn bind(address: SocketAddr, security: Security, limits: Limits) -> Result<Self, Error> {
        if matches!(security, Security::Plain(_)) && !address.ip().is_loopback() {
            return Err(Error(format!("{address} is not a loopback address, so it needs TLS")));
        }
        let bind = || {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            std::io::Result::Ok(Self { listener, address, security, limits })
        };
        bind().map_err(Error::about(format!("cannot listen on {address}")))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns once `stop` has, and the requests then in progress are answered or out of time.
    pub async fn serve(self, router: Router, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { listener, address, security, limits } = self;
        let listener = TcpListener::from_std(listener).map_err(Error::about(address))?;
        let (plain, tls) = match security {
            Security::Plain(trust) => (Some(trust), None),
            Security::Tls { identity, certificate_required } => {
                (None, Some(TlsAcceptor::from(identity.server_config(certificate_required))))
            }
        };
        let guard = Arc::new(Guard::new(limits, plain));
        let router = (router.layer(DefaultBodyLimit::max(limits.body_bytes)))
            .layer(middleware::from_fn_with_state(guard, Guard::layer));
        let (stopping, stopped) = watch::channel(());
        let room = Arc::new(Semaphore::new(limits.connections));
        let accept = async {
            loop {
                let Ok((socket, address)) = listener.accept().await else {
                    // Out of descriptors, most likely, until a connection ends.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let Ok(place) = room.clone().try_acquire_owned() else { continue };
                let (router, stopped) = (router.clone(), stopped.clone());
                let connection = Connection { router, limits, address, stopped };
                let served = connection.open(socket, tls.clone());
                tokio::spawn(async move { (served.await, place) });
            }
        };
        or(stop, accept).await;
        drop((listener, stopped));
        stopping.send_replace(());
        _ = timeout(limits.stop_timeout, stopping.closed()).await;
        Ok(())
    }
}

struct Connection {
    router: Router,
    limits: Limits,
    address: SocketAddr,
    stopped: watch::Receiver<()>,
}

impl Connection {
    const LINGER: Duration = Duration::from_secs(1);

    async fn open(self, socket: TcpStream, tls: Option<TlsAcceptor>) {
        _ = socket.set_nodelay(true);
        let Some(tls) = tls else { return self.serve(socket, None).await };
        match timeout(self.limits.header_timeout, tls.accept(socket)).await {
            Ok(Ok(stream)) => {
                let shown = stream.get_ref().1.peer_certificates();
                let peer = shown.and_then(|chain| Peer::of(chain.first()?));
                self.serve(stream, peer).await;
            }
            Ok(Err(error)) => tracing::debug!(caller = %self.address, "no TLS handshake: {error}"),
            Err(_) => {}
        }
    }

    async fn serve(mut self, mut stream: impl AsyncRead + AsyncWrite + Unpin, peer: Option<Peer>) {
        let (caller, router) =
            (Caller { address: self.address, peer }, TowerToHyperService::new(self.router));
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(caller.clone());
            router.call(request)
        });
        {
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(self.limits.header_timeout);
            let mut served = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
            let stop = async { self.stopped.changed().await.is_ok() };
            if or(async { (served.as_mut().await, false).1 }, stop).await {
                served.as_mut().graceful_shutdown();
                _ = served.await;
                return;
            }
        }
        // Closing with a refused body unread would reset the connection, and lose the refusal.
        let linger = async {
            _ = stream.shutdown().await;
            let mut unwanted = vec![0; 16 << 10];
            while stream.read(&mut unwanted).await.is_ok_and(|bytes| bytes > 0) {}
        };
        _ = timeout(Self::LINGER, linger).await;
    }
}
