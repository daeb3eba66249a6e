//! A blocking client of one server.

use std::{io::Read, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use ureq::{
    Agent,
    config::Config,
    http::{Request, Uri},
    tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig},
    unversioned::{
        resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver},
        transport::{DefaultConnector, NextTimeout},
    },
};

use crate::{Error, Identity, Problem, Trust, identity::provider, proof};

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The request may or may not have arrived.
    #[error("{url} does not answer: {cause}")]
    Unanswered { url: String, cause: String },
    #[error("{problem}")]
    Refused { problem: Problem, body: Vec<u8> },
}

impl CallError {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Unanswered { .. } => None,
            Self::Refused { problem, .. } => Some(problem.status),
        }
    }
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    url: String,
    /// What requests are addressed to: over TLS, the name that the certificate must bear.
    base: String,
    /// Set if there is no TLS to show it in.
    prover: Option<Identity>,
    headers: Vec<(&'static str, String)>,
    timeout: Duration,
}

impl Client {
    const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
    const REFUSAL_BYTES: u64 = 1 << 20;

    /// `server` is the [`crate::Role::dns_name`] or [`crate::Peer::dns_name`] expected at an https
    /// `url`, which needs `trust`. An http one must be on loopback.
    pub fn new(
        url: &str,
        server: &str,
        trust: Option<&Trust>,
        identity: Option<&Identity>,
    ) -> Result<Self, Error> {
        let url = url.trim().trim_end_matches('/').to_owned();
        let malformed = || Error(format!("{url:?} is not of the form http[s]://HOST:PORT"));
        let target: Uri = url.parse().map_err(|_| malformed())?;
        let secure = match target.scheme_str() {
            Some(scheme @ ("http" | "https")) if target.path() == "/" => scheme == "https",
            _ => return Err(malformed()),
        };
        let host = target.host().ok_or_else(malformed)?.trim_matches(['[', ']']);
        let loopback =
            host.parse().map_or(host == "localhost", |ip: std::net::IpAddr| ip.is_loopback());
        if !secure && !loopback {
            return Err(Error(format!("{url} is not on loopback, so it must be https")));
        }
        let mut config = Config::builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(32)
            .max_idle_connections_per_host(32)
            // Servers close a connection that has been idle for `Limits::header_timeout`.
            .max_idle_age(Duration::from_secs(5))
            .timeout_connect(Some(Self::CONNECT_TIMEOUT));
        if secure {
            let unknown =
                || Error(format!("{url} cannot be trusted without its authority's ca.pem"));
            let trust = trust.or(identity.map(Identity::trust)).ok_or_else(unknown)?;
            config = config.tls_config(tls_config(trust, identity)?);
        }
        Ok(Self {
            agent: Agent::with_parts(config.build(), DefaultConnector::new(), Fixed(target)),
            base: if secure { format!("https://{server}") } else { url.clone() },
            url,
            prover: identity.filter(|_| !secure).cloned(),
            headers: Vec::new(),
            timeout: Duration::from_secs(30),
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Sent with every request, in place of any earlier one of that name.
    pub fn with_header(mut self, name: &'static str, value: String) -> Self {
        self.headers.retain(|(earlier, _)| *earlier != name);
        self.headers.push((name, value));
        self
    }

    /// How long the server may be silent, or deaf, at any point of a call. 30 seconds unless set.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, CallError> {
        self.parse(self.call("GET", path, None)?)
    }

    /// `null` is sent as no body, and an empty answer reads as `null`.
    pub fn send<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, CallError> {
        let body = serde_json::to_vec(body).map_err(|error| self.unanswered(error))?;
        // A server may close the connection over a body that its route has no reason to read.
        let body = (body != b"null").then_some(("application/json", &body[..]));
        self.parse(self.call(method, path, body)?)
    }

    /// Sends a body with its content type, and returns that of a successful answer as it arrives.
    pub fn call(
        &self,
        method: &str,
        path: &str,
        body: Option<(&str, &[u8])>,
    ) -> Result<impl Read + Send + use<>, CallError> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        let proof = self.prover.as_ref().and_then(|own| proof::make(own, method, path));
        let headers = (self.headers.iter().map(|(name, value)| (*name, value.as_str())))
            .chain(proof.as_deref().map(|proof| (proof::HEADER, proof)))
            .chain(body.map(|(kind, _)| ("content-type", kind)));
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let bytes = body.map_or(&[][..], |(_, bytes)| bytes);
        let request = request.body(bytes).map_err(|error| self.unanswered(error))?;
        let request = (self.agent.configure_request(request))
            .timeout_connect(Some(self.timeout.min(Self::CONNECT_TIMEOUT)))
            .timeout_per_read(Some(self.timeout))
            .timeout_per_write(Some(self.timeout));
        let response = self.agent.run(request.build()).map_err(|error| self.unanswered(error))?;
        let (status, mut reader) = (response.status(), response.into_body().into_reader());
        if status.is_success() {
            return Ok(reader);
        }
        let mut body = Vec::new();
        _ = reader.by_ref().take(Self::REFUSAL_BYTES).read_to_end(&mut body);
        let problem = serde_json::from_slice(&body)
            .unwrap_or_else(|_| Problem::new(status, format!("{} answers {status}", self.url)));
        Err(CallError::Refused { problem, body })
    }

    /// Reads what [`Self::call`] returned as JSON.
    pub fn parse<T: DeserializeOwned>(&self, mut reader: impl Read) -> Result<T, CallError> {
        let mut body = Vec::new();
        reader.read_to_end(&mut body).map_err(|error| self.unanswered(error))?;
        let body = if body.is_empty() { b"null" } else { &body[..] };
        serde_json::from_slice(body).map_err(|error| self.unanswered(error))
    }

    fn unanswered(&self, cause: impl std::fmt::Display) -> CallError {
        CallError::Unanswered { url: self.url.clone(), cause: cause.to_string() }
    }
}

fn tls_config(trust: &Trust, identity: Option<&Identity>) -> Result<TlsConfig, Error> {
    let own = |identity: &Identity| {
        let key = PrivateKey::from_pem(identity.key_pem.as_bytes());
        let certificate = Certificate::from_der(&identity.certified.cert[0]).to_owned();
        Ok(ClientCert::new_with_certs(&[certificate], key.map_err(Error::about("the key"))?))
    };
    let root = Certificate::from_der(&trust.certificate).to_owned();
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider())
        .root_certs(RootCerts::new_with_certs(&[root]))
        .client_cert(identity.map(own).transpose()?)
        .build())
}

/// Dials one host, whatever name a request is addressed to.
#[derive(Debug)]
struct Fixed(Uri);

impl Resolver for Fixed {
    fn resolve(
        &self,
        _: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        DefaultResolver::default().resolve(&self.0, config, timeout)
    }
}
