//! An operator's verbs for a node that is running: their routes, and a client of them.

use std::{
    fs,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{self, PathBuf},
    time::Duration,
};

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use entail_device::Element;
use entail_net::{CallError, Client, Identity, Problem};
use entail_node::{DriveStatus, LocalNode, Service};
use entail_wave::{Failure, Health};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    access::Operating,
    api::{Shared, long_json},
    at, blocking, failure,
};

const ADDRESS_FILE: &str = "address";
/// An action waits for the drive's job in hand, which can be a whole cartridge.
const ACTION_TIMEOUT: Duration = Duration::from_hours(48);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Drain,
    Resume,
    Clean,
}

impl Action {
    pub fn apply(self, node: &LocalNode, serial: &str) -> Result<(), Failure> {
        match self {
            Self::Drain => node.set_service(serial, Service::Drained),
            Self::Resume => node.set_service(serial, Service::Ready),
            Self::Clean => node.clean(serial),
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Survey {
    /// Have the robot read every barcode again first.
    rescan: bool,
}

pub fn refusal(failure: Failure) -> Problem {
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, failure)
}

/// Each drive's model, features and counters.
#[utoipa::path(get, path = "/v1/drives", responses((status = 200, body = Vec<Object>)))]
pub async fn drives(_: Operating, State(served): Shared) -> Response {
    long_json(move || served.node.drives()).await
}

/// Acts on a drive once its job in hand has ended.
#[utoipa::path(post, path = "/v1/drives/{serial}", params(("serial" = String, Path)), request_body = Action, responses((status = 204)))]
pub async fn act(
    _: Operating,
    State(served): Shared,
    Path(serial): Path<String>,
    Json(action): Json<Action>,
) -> Result<StatusCode, Problem> {
    blocking(move || action.apply(&served.node, &serial)).await.map_err(refusal)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Asks the changer what each of its elements holds.
#[utoipa::path(post, path = "/v1/elements", request_body = Survey, responses((status = 200, body = Vec<Object>)))]
pub async fn elements(
    _: Operating,
    State(served): Shared,
    Json(Survey { rescan }): Json<Survey>,
) -> Result<Response, Problem> {
    let elements = blocking(move || served.node.elements(rescan)).await.map_err(refusal)?;
    Ok(long_json(move || elements).await)
}

/// The file that says where the node listens, until this is dropped.
pub struct Published(PathBuf);

pub fn publish(state: &path::Path, mut address: SocketAddr) -> Result<Published, Failure> {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    let (draft, path) = (state.join("address.new"), state.join(ADDRESS_FILE));
    let written = fs::write(&draft, format!("{address}\n")).and_then(|()| fs::rename(draft, &path));
    written.map_err(at(&path))?;
    Ok(Published(path))
}

impl Drop for Published {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// Calls the node that is running from the same home.
pub struct Operator(Client);

impl Operator {
    /// `None` if no node has its state there, or it has died. `identity` gives the node's own.
    pub fn connect(
        state: &path::Path,
        identity: impl FnOnce() -> Result<Identity, entail_net::Error>,
    ) -> Result<Option<Self>, Failure> {
        let Ok(address) = fs::read_to_string(state.join(ADDRESS_FILE)) else { return Ok(None) };
        let (identity, url) = (identity().map_err(failure)?, format!("https://{}", address.trim()));
        let client = Client::new(&url, &identity.peer().dns_name(), None, Some(&identity));
        let client = client.map_err(failure)?;
        match client.get::<Health>("/v1/health") {
            Err(CallError::Unanswered { .. }) => Ok(None),
            health => {
                health.map(|_| Some(Self(client.with_timeout(ACTION_TIMEOUT)))).map_err(failure)
            }
        }
    }

    pub fn drives(&self) -> Result<Vec<DriveStatus>, Failure> {
        self.0.get("/v1/drives").map_err(failure)
    }

    pub fn act(&self, serial: &str, action: Action) -> Result<(), Failure> {
        let serial =
            percent_encoding::utf8_percent_encode(serial, percent_encoding::NON_ALPHANUMERIC);
        self.0.send("POST", &format!("/v1/drives/{serial}"), &action).map_err(failure)
    }

    pub fn elements(&self, rescan: bool) -> Result<Vec<Element>, Failure> {
        self.0.send("POST", "/v1/elements", &Survey { rescan }).map_err(failure)
    }
}
