//! What every request passes before its handler: who is calling, how often, and with how much.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroU32,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use governor::{DefaultKeyedRateLimiter, Quota};
use hyper::body::{Body as HttpBody, Frame, SizeHint};

use crate::{Peer, Problem, Trust, proof};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// More are closed at once.
    pub connections: usize,
    pub body_bytes: usize,
    /// For each certificate, or each address that shows none. A second's worth may come at once.
    pub requests_per_second: u32,
    /// For the TLS handshake, and for each request's headers. It also ends an idle connection.
    pub header_timeout: Duration,
    pub body_timeout: Duration,
    /// How long requests in progress get once the server is told to stop.
    pub stop_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 512,
            body_bytes: 64 << 20,
            requests_per_second: 5000,
            header_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(120),
            stop_timeout: Duration::from_secs(5),
        }
    }
}

/// An extension of every request.
#[derive(Clone, Debug)]
pub struct Caller {
    pub address: SocketAddr,
    /// Whom the authority vouches for, if the caller proved that it holds a certificate.
    pub peer: Option<Peer>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Account {
    Peer(Peer),
    Address(IpAddr),
}

pub(crate) struct Guard {
    limits: Limits,
    /// Set if there is no TLS, to check proofs with.
    plain: Option<Trust>,
    rates: DefaultKeyedRateLimiter<Account>,
}

impl Guard {
    const ACCOUNTS_KEPT: usize = 10_000;
    const MESSAGE_BYTES: usize = 64 << 10;

    pub fn new(limits: Limits, plain: Option<Trust>) -> Self {
        let rate = NonZeroU32::new(limits.requests_per_second).unwrap_or(NonZeroU32::MIN);
        Self { limits, plain, rates: DefaultKeyedRateLimiter::keyed(Quota::per_second(rate)) }
    }

    pub async fn layer(State(guard): State<Arc<Self>>, request: Request, next: Next) -> Response {
        let unread = !request.body().is_end_stream();
        let mut response = match guard.admit(request) {
            Ok(request) => in_json(next.run(request).await).await,
            Err(problem) => problem.into_response(),
        };
        let status = response.status();
        if status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        // A refused body may be left on the connection, which is then of no further use.
        if unread && (status.is_client_error() || status.is_server_error()) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    fn admit(&self, request: Request) -> Result<Request, Problem> {
        let (mut head, body) = request.into_parts();
        let caller = head.extensions.get_mut::<Caller>().expect("the connection set it");
        if let Some((trust, proof)) = self.plain.as_ref().zip(head.headers.get(proof::HEADER)) {
            let path = head.uri.path_and_query().map_or("", |path| path.as_str());
            let proof = proof.to_str().unwrap_or_default();
            caller.peer = proof::check(trust, proof, head.method.as_str(), path);
        }
        let account =
            caller.peer.clone().map_or(Account::Address(caller.address.ip()), Account::Peer);
        if self.rates.len() > Self::ACCOUNTS_KEPT {
            self.rates.retain_recent();
        }
        let Limits { requests_per_second, body_bytes, body_timeout, .. } = self.limits;
        if self.rates.check_key(&account).is_err() {
            let error = format!("the limit is {requests_per_second} requests a second");
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, error));
        }
        if body.size_hint().lower() > body_bytes as u64 {
            let error = format!("the limit on a request's body is {body_bytes} bytes");
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, error));
        }
        let deadline = Box::pin(tokio::time::sleep(body_timeout));
        Ok(Request::from_parts(head, Body::new(Timed { body, deadline })))
    }
}

/// The router's and the extractors' own refusals are plain text, or empty.
async fn in_json(response: Response) -> Response {
    let status = response.status();
    let kind = response.headers().get(header::CONTENT_TYPE);
    let plain = kind.is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    if !plain || !(status.is_client_error() || status.is_server_error()) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, Guard::MESSAGE_BYTES).await.unwrap_or_default();
    let error = match String::from_utf8_lossy(&text) {
        text if text.is_empty() => status.canonical_reason().unwrap_or("refused").into(),
        text => text,
    };
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.remove(header::CONTENT_TYPE);
    (head, Problem::new(status, error)).into_response()
}

struct Timed {
    body: Body,
    deadline: Pin<Box<tokio::time::Sleep>>,
}

impl HttpBody for Timed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        match Pin::new(&mut self.body).poll_frame(context) {
            Poll::Pending => (self.deadline.as_mut().poll(context))
                .map(|()| Some(Err(axum::Error::new("the body came too slowly")))),
            ready => ready,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
