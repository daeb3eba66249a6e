//! The routes, their OpenAPI description, and those that only a planner may call.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{MatchedPath, Path, Query, Request, State},
    http::{Method, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post, put},
};
use entail_codec::SealId;
use entail_net::Problem;
use entail_wave::{Health, Inventory, Node, Tile, WaveState, Work};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::{
    IntoParams, OpenApi,
    openapi::{ContentBuilder, Ref, ResponseBuilder},
};

use crate::{
    Served,
    access::Planner,
    blocking, operator, status,
    waves::{Wave, Waves},
};

const WAVE: &str = "/v1/waves/{id}";
const MAX_WAIT_MS: u64 = 30_000;
/// A changer can be busy with a move for longer than a planner will wait.
const ROBOT_ANSWERS_WITHIN: Duration = Duration::from_millis(300);

pub type Shared = State<Arc<Served>>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Entail node",
        description = "The control plane of a machine attached to a tape library. Every call needs a client certificate of the archive's authority."
    ),
    paths(
        epoch,
        inventory,
        submit,
        watch,
        renew,
        cancel,
        release,
        revoke,
        status::health,
        status::waves,
        status::slots,
        status::paths,
        status::metrics,
        operator::drives,
        operator::act,
        operator::elements,
    ),
    components(schemas(Problem))
)]
struct Api;

static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
    let mut api = Api::openapi();
    let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let refusal =
        ResponseBuilder::new().description("A refusal").content("application/json", problem);
    let refusal = refusal.build();
    for path in api.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.put, &mut path.post] {
            let responses =
                operation.iter_mut().map(|operation| &mut operation.responses.responses);
            responses.for_each(|all| _ = all.insert("default".into(), refusal.clone().into()));
        }
    }
    let mut api = serde_json::to_value(api).expect("it is plain data");
    entail_net::widen_unsigned(&mut api);
    api.to_string()
});

pub fn router(served: Arc<Served>) -> Router {
    let last_inventory = Arc::default();
    Router::new()
        .route("/openapi.json", get(async || json_text(DESCRIPTION.as_str())))
        .route("/metrics", get(status::metrics))
        .route("/v1/health", get(status::health))
        .route("/v1/slots", get(status::slots))
        .route("/v1/paths", get(status::paths))
        .route("/v1/waves", get(status::waves))
        .route("/v1/drives", get(operator::drives))
        .route("/v1/drives/{serial}", post(operator::act))
        .route("/v1/elements", post(operator::elements))
        .route("/v1/epoch", put(epoch))
        .route(
            "/v1/inventory",
            get(move |planner, served| inventory(planner, served, last_inventory)),
        )
        .route(WAVE, put(submit).get(watch))
        .route("/v1/waves/{id}/cancel", post(cancel))
        .route("/v1/waves/{id}/lease", post(renew))
        .route("/v1/release", post(release))
        .route("/v1/revoke", post(revoke))
        .route_layer(middleware::from_fn_with_state(served.clone(), timed))
        .with_state(served)
}

async fn timed(State(served): Shared, path: MatchedPath, request: Request, next: Next) -> Response {
    // A watch is meant to wait.
    let is_watch = path.as_str() == WAVE && request.method() == Method::GET;
    let (started, response) = (Instant::now(), next.run(request).await);
    if !is_watch {
        served.latencies.request(path.as_str(), started.elapsed());
    }
    response
}

fn json_text(text: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], text).into_response()
}

/// For an answer that may be long enough to hold up other requests.
pub async fn long_json<T: Serialize>(make: impl FnOnce() -> T + Send + 'static) -> Response {
    json_text(blocking(move || serde_json::to_vec(&make()).expect("it is plain data")).await)
}

/// It says where the fault is, but not what is there, which may be a key.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(body).map_err(|error| {
        let (text, (line, column)) = (error.to_string(), (error.line(), error.column()));
        let why = match text.split_once(", expected") {
            Some((_, expected)) => format!("expected{expected}"),
            None if text.contains("field") || !error.is_data() => text,
            None => format!("an unsound value at line {line} column {column}"),
        };
        Problem::new(StatusCode::BAD_REQUEST, format!("the body is malformed: {why}"))
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct Id {
    /// Chosen by the planner, and never used for another wave.
    #[param(pattern = "^[A-Za-z0-9_-]{1,64}$")]
    id: String,
}

impl Id {
    fn find(&self, served: &Served) -> Result<Wave, Problem> {
        let unknown = || Problem::new(StatusCode::NOT_FOUND, "the node knows no such wave");
        served.waves.find(&self.id).ok_or_else(unknown)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Heard {
    /// How many of the wave's events the planner has had. The node forgets those.
    after: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wait {
    /// How long to wait for another event, or for the end. More than 30000 counts as that.
    wait_ms: Option<u64>,
}

/// Claims the node for an epoch, as every other call of a planner's does too.
#[utoipa::path(put, path = "/v1/epoch", params(Planner), responses((status = 200, body = Health)))]
async fn epoch(_: Planner, served: Shared) -> Json<Health> {
    status::health(served).await
}

/// The cartridges that the drives can reach. While the robot is busy, those last seen.
#[utoipa::path(get, path = "/v1/inventory", params(Planner), responses((status = 200, body = Inventory)))]
async fn inventory(
    _: Planner,
    State(served): Shared,
    last: Arc<Mutex<Option<Inventory>>>,
) -> Result<Response, Problem> {
    let known = last.lock().clone();
    let fresh =
        blocking(move || served.node.inventory().inspect(|new| *last.lock() = Some(new.clone())));
    let inventory = match known {
        Some(known) => tokio::time::timeout(ROBOT_ANSWERS_WITHIN, fresh).await.unwrap_or(Ok(known)),
        None => fresh.await,
    };
    let inventory = inventory.map_err(operator::refusal)?;
    Ok(long_json(move || inventory).await)
}

/// Starts a wave. If the node knows the id already, it starts nothing, and answers for that wave.
#[utoipa::path(put, path = "/v1/waves/{id}", params(Planner, Id), request_body = Work, responses((status = 200, body = WaveState)))]
async fn submit(
    Planner { epoch }: Planner,
    State(served): Shared,
    Path(Id { id }): Path<Id>,
    body: Bytes,
) -> Result<Json<WaveState>, Problem> {
    let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !plain || id.len() > 64 {
        let why = "a wave's id is 1 to 64 letters, digits, hyphens and underscores";
        return Err(Problem::new(StatusCode::BAD_REQUEST, why));
    }
    let block_size = served.node.settings().block_size;
    let check = move || {
        let work: Work = parse(&body)?;
        let unsound = |why| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, why);
        work.check(block_size).map(|()| work).map_err(unsound)
    };
    // A task of its own, so that a caller who hangs up cannot leave it half started.
    let started = tokio::spawn(Waves::start(served, epoch, id, blocking(check).await?));
    Ok(Json(started.await.expect("it is not aborted")?.brief()))
}

/// A wave's new events, and its outcome once it has ended.
#[utoipa::path(get, path = "/v1/waves/{id}", params(Planner, Id, Heard, Wait), responses((status = 200, body = WaveState)))]
async fn watch(
    _: Planner,
    State(served): Shared,
    Path(id): Path<Id>,
    Query(Heard { after }): Query<Heard>,
    Query(Wait { wait_ms }): Query<Wait>,
) -> Result<Response, Problem> {
    let wait = Duration::from_millis(wait_ms.unwrap_or(0).min(MAX_WAIT_MS));
    let state = id.find(&served)?.watch(after.unwrap_or(0), wait).await;
    Ok(long_json(move || state).await)
}

/// Extends a wave's lease to its full length again, unless it has run out.
#[utoipa::path(post, path = "/v1/waves/{id}/lease", params(Planner, Id), responses((status = 200, body = WaveState)))]
async fn renew(
    _: Planner,
    State(served): Shared,
    Path(id): Path<Id>,
) -> Result<Json<WaveState>, Problem> {
    let wave = id.find(&served)?;
    wave.renew(served.waves.lease);
    Ok(Json(wave.brief()))
}

/// Cancels a wave, and releases the tiles of every event that the planner has not had.
#[utoipa::path(post, path = "/v1/waves/{id}/cancel", params(Planner, Id, Heard), responses((status = 204)))]
async fn cancel(
    _: Planner,
    State(served): Shared,
    Path(id): Path<Id>,
    Query(Heard { after }): Query<Heard>,
) -> Result<StatusCode, Problem> {
    served.node.release(&id.find(&served)?.disown(after.unwrap_or(0)));
    Ok(StatusCode::NO_CONTENT)
}

/// Gives the tiles' room in the stage back. Tiles that are not there are passed over.
#[utoipa::path(post, path = "/v1/release", params(Planner), request_body = Vec<Tile>, responses((status = 204)))]
async fn release(_: Planner, State(served): Shared, body: Bytes) -> Result<StatusCode, Problem> {
    blocking(move || parse(&body).map(|tiles: Vec<Tile>| served.node.release(&tiles))).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Until the node restarts, no wave opens a chunk of these objects.
#[utoipa::path(post, path = "/v1/revoke", params(Planner), request_body = Vec<SealId>, responses((status = 204)))]
async fn revoke(_: Planner, State(served): Shared, body: Bytes) -> Result<StatusCode, Problem> {
    blocking(move || parse(&body).map(|objects: Vec<SealId>| served.node.revoke(&objects))).await?;
    Ok(StatusCode::NO_CONTENT)
}
