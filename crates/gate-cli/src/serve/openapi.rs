//! The API's description, from its own types.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::Refusal;
use super::api::{ApprovalStatus, Decision, Id, MAX_WAIT_SECONDS, NewAnswer, NewCall, NewRun, OpenRun, Outcome};

type Of = Option<fn(&mut SchemaGenerator) -> Schema>;

/// Path, method, id, summary, body and reply.
#[rustfmt::skip]
const OPERATIONS: [(&str, &str, &str, &str, Of, Of); 7] = [
    ("/v1/runs", "post", "openRun", "Agent: open a run",
        Some(SchemaGenerator::subschema_for::<NewRun>), Some(SchemaGenerator::subschema_for::<OpenRun>)),
    ("/v1/runs/{run_id}", "delete", "endRun", "Agent: end a run. Running calls can still report", None, None),
    ("/v1/runs/{run_id}/calls", "post", "decide", "Agent: ask for a decision, before the tool runs",
        Some(SchemaGenerator::subschema_for::<NewCall>), Some(SchemaGenerator::subschema_for::<Decision>)),
    ("/v1/runs/{run_id}/calls/{call_id}/result", "post", "report", "Agent: report a result, before the model sees it",
        Some(SchemaGenerator::subschema_for::<Outcome>), Some(SchemaGenerator::subschema_for::<Decision>)),
    ("/v1/runs/{run_id}/approvals/{request_id}", "get", "wait", "Agent: wait for a person's answer",
        None, Some(SchemaGenerator::subschema_for::<ApprovalStatus>)),
    ("/v1/approvals", "get", "pending", "Approver: list the pending requests",
        None, Some(SchemaGenerator::subschema_for::<Vec<Map<String, Value>>>)),
    ("/v1/approvals/{request_id}", "post", "answer", "Approver: approve or reject",
        Some(SchemaGenerator::subschema_for::<NewAnswer>), Some(SchemaGenerator::subschema_for::<ApprovalStatus>)),
];

pub fn description() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), Map::new());
    let content = |schema: Schema| json!({"application/json": {"schema": schema}});
    for (path, method, id, summary, body, reply) in OPERATIONS {
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<_> = names
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": schemas.subschema_for::<Id>()}))
            .collect();
        let seconds = json!({"type": "integer", "minimum": 0, "maximum": MAX_WAIT_SECONDS});
        parameters.extend(
            (id == "wait").then(|| json!({"name": "wait", "in": "query", "description": "Seconds", "schema": seconds})),
        );
        let error = json!({"description": "Nothing was decided. After 429 or 503, try again", "content": content(schemas.subschema_for::<Refusal>())});
        let responses = match reply {
            Some(reply) => {
                json!({"200": {"description": "Done", "content": content(reply(&mut schemas))}, "default": error})
            }
            None => json!({"204": {"description": "Done"}, "default": error}),
        };
        let fields = [
            ("operationId", json!(id)),
            ("summary", json!(summary)),
            ("parameters", json!(parameters)),
            ("responses", responses),
        ];
        let body = body.map(|body| ("requestBody", json!({"required": true, "content": content(body(&mut schemas))})));
        paths.insert(path.into(), json!({method: fields.into_iter().chain(body).collect::<Value>()}));
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "GATE", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": schemas.take_definitions(true), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}
