//! `/openapi.json`, made from the types that the routes use.

use entail_api::verbs::{Verb, Visitor};
use entail_fleet::{NodeDetail, Throughput};
use entail_remote::wire::{Admission, Application, Kept, Opened, POSTCARD, Trouble};
use entail_wave::{Announcement, Welcome};
use serde_json::{Value, json};
use utoipa::{
    ToSchema,
    openapi::{RefOr, Schema},
};

use crate::{
    access::{Rule, each_verb},
    routes::Live,
};

const REFUSALS: [(u16, &str); 8] = [
    (400, "The request is malformed"),
    (401, "The credential is missing, unknown, expired or revoked"),
    (403, "The credential does not allow this"),
    (404, "There is no such session or node, or no such thing within the Purpose"),
    (409, "The request was understood, but refused or failed"),
    (413, "The body is too large"),
    (429, "Too many requests or sessions"),
    (503, "This planner is a standby, or is stopping"),
];

#[derive(Default)]
struct Description {
    paths: Value,
    schemas: Vec<(String, RefOr<Schema>)>,
}

impl Description {
    /// The content of a JSON body.
    fn json<T: ToSchema>(&mut self) -> Value {
        T::schemas(&mut self.schemas);
        self.schemas.push((T::name().into(), T::schema()));
        json!({ "application/json": { "schema": { "$ref": format!("#/components/schemas/{}", T::name()) } } })
    }

    /// A body or a reply that is null is absent.
    fn add(
        &mut self,
        route: &str,
        id: &str,
        summary: &str,
        body: Value,
        reply: Value,
    ) -> &mut Value {
        let (method, path) = route.split_once(' ').expect("a route is a method and a path");
        let operation = &mut self.paths[path][method];
        *operation = json!({ "operationId": id, "summary": summary });
        match reply {
            Value::Null => operation["responses"]["204"] = json!({ "description": "Done" }),
            reply => {
                operation["responses"]["200"] = json!({ "description": "Done", "content": reply })
            }
        }
        for (status, _) in REFUSALS {
            operation["responses"][status.to_string()] =
                json!({ "$ref": format!("#/components/responses/{status}") });
        }
        if !body.is_null() {
            operation["requestBody"] = json!({ "required": true, "content": body });
        }
        if path.contains("{id}") {
            let schema = json!({ "type": "string", "pattern": "^[0-9a-f]{32}$" });
            operation["parameters"] =
                json!([{ "name": "id", "in": "path", "required": true, "schema": schema }]);
        }
        operation
    }

    fn add_verb(&mut self, rule: Rule, body: Value, reply: Value, request: RefOr<Schema>) {
        let summary = json!(request)["description"].as_str().unwrap_or_default().to_owned();
        let route = format!("post /v1/{}", rule.name);
        self.add(&route, rule.name, &summary, body, reply)["description"] = rule.describe().into();
    }
}

impl Visitor for Description {
    fn visit<V: Verb>(&mut self) {
        let (body, reply) = (self.json::<V>(), self.json::<V::Reply>());
        self.add_verb(Rule::of::<V>(), body, reply, V::schema());
    }
}

pub fn describe() -> Value {
    let (mut it, none) = (Description::default(), || Value::Null);
    each_verb(&mut it);
    let binary = json!({ POSTCARD: { "schema": { "type": "string", "format": "binary" } } });
    let text = json!({ "text/plain": { "schema": { "type": "string" } } });
    let empty = json!({ "application/json": { "schema": { "type": "object" } } });
    for (route, id, summary, body, reply) in [
        ("get /healthz", "health", "Succeeds only on the planner that leads", none(), empty),
        ("get /metrics", "metrics", "For Prometheus", none(), text),
        ("get /v1/fleet", "fleet", "Each node and drive as it is now", none(), it.json::<Live>()),
        (
            "get /v1/fleet/{node}",
            "node",
            "One node's slots, paths and waves",
            none(),
            it.json::<NodeDetail>(),
        ),
        (
            "get /v1/throughput",
            "throughput",
            "Bytes delivered and drive time, in 60 spans",
            none(),
            it.json::<Throughput>(),
        ),
        (
            "post /v1/nodes",
            "announce",
            "A node says where it is",
            it.json::<Announcement>(),
            it.json::<Welcome>(),
        ),
        (
            "post /v1/enrol",
            "enrol",
            "Trade an invitation for a certificate",
            it.json::<Application>(),
            it.json::<Admission>(),
        ),
        (
            "post /v1/sessions",
            "open_session",
            "Open a session, for archives and recalls",
            none(),
            it.json::<Opened>(),
        ),
        (
            "delete /v1/sessions/{id}",
            "close_session",
            "Let go of all that a session holds",
            none(),
            none(),
        ),
        (
            "post /v1/sessions/{id}/keep",
            "keep_session",
            "A heartbeat, which is held for up to 2 s",
            none(),
            it.json::<Kept>(),
        ),
        (
            "post /v1/sessions/{id}/calls",
            "session_call",
            "One entail_remote::wire::Ask, in postcard",
            binary.clone(),
            binary,
        ),
    ] {
        it.add(route, id, summary, body, reply);
    }
    it.paths["/v1/fleet/{node}"]["get"]["parameters"] = json!([{ "name": "node", "in": "path", "required": true, "schema": { "type": "string", "pattern": "^[a-z0-9-]+$" } }]);
    it.paths["/v1/throughput"]["get"]["parameters"] = json!([{ "name": "seconds", "in": "query", "description": "How far back. It is brought within 300 to 86400", "schema": { "type": "integer", "minimum": 0, "maximum": u32::MAX } }]);
    it.paths["/healthz"]["get"]["security"] = json!([]);
    it.paths["/v1/nodes"]["post"]["security"] = json!([{ "certificate": [] }]);
    let trouble = it.json::<Trouble>();
    let refusal = |(status, text): (u16, _)| {
        (status.to_string(), json!({ "description": text, "content": trouble }))
    };
    let mut schemas = json!(std::collections::BTreeMap::from_iter(it.schemas));
    entail_net::widen_unsigned(&mut schemas);
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Entail planner", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": it.paths,
        "components": {
            "schemas": schemas,
            "responses": serde_json::Map::from_iter(REFUSALS.map(refusal)),
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer" },
                "certificate": { "type": "mutualTLS" },
            },
        },
    })
}
