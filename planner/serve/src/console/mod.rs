//! The console: static pages, which hold no data and so need no token, and the routes that only they
//! and `entail top` read.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, Query, rejection::QueryRejection},
    http::header,
    response::Redirect,
    routing::get,
};
use entail_api::Error;
use entail_fleet::{NodeDetail, Throughput};
use serde::Deserialize;

use crate::{
    Shared,
    access::bad_request,
    routes::{Reply, Watcher, blocking},
};

/// Trusted Types with no policy makes the browser refuse to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const SCRIPT: &str = "text/javascript";
const FILES: [(&str, &str, &str); 10] = [
    ("", "text/html", include_str!("index.html")),
    ("icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("style.css", "text/css", include_str!("style.css")),
    ("api.js", SCRIPT, include_str!("api.js")),
    ("chart.js", SCRIPT, include_str!("chart.js")),
    ("collections.js", SCRIPT, include_str!("collections.js")),
    ("dom.js", SCRIPT, include_str!("dom.js")),
    ("fleet.js", SCRIPT, include_str!("fleet.js")),
    ("main.js", SCRIPT, include_str!("main.js")),
    ("waves.js", SCRIPT, include_str!("waves.js")),
];

pub fn router() -> Router<Arc<Shared>> {
    let onward = get(async || Redirect::temporary("console/"));
    let router = Router::new()
        .route("/", onward.clone())
        .route("/console", onward)
        .route("/v1/fleet/{node}", get(node))
        .route("/v1/throughput", get(throughput));
    FILES.into_iter().fold(router, |router, (name, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, format!("{kind}; charset=utf-8")),
            (header::CONTENT_SECURITY_POLICY, POLICY.into()),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
            (header::REFERRER_POLICY, "no-referrer".into()),
            (header::CACHE_CONTROL, "no-cache".into()),
        ];
        router.route(&format!("/console/{name}"), get((headers, text)))
    })
}

async fn node(Watcher(leader): Watcher, Path(name): Path<String>) -> Reply<Json<NodeDetail>> {
    blocking(move || {
        let unknown = || Error::refused("NOT_FOUND", "there is no such node", &[]);
        Ok(Json(leader.fleet.detail(&name).ok_or_else(unknown)??))
    })
    .await
}

#[derive(Deserialize)]
struct Period {
    #[serde(default)]
    seconds: u32,
}

async fn throughput(
    Watcher(leader): Watcher,
    period: Result<Query<Period>, QueryRejection>,
) -> Reply<Json<Throughput>> {
    let seconds = period.map_err(bad_request)?.seconds;
    Ok(Json(leader.fleet.throughput(Duration::from_secs(seconds.into()))))
}
