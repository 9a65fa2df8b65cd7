//! The table of paths. One entry gives a path its handler, its least tag and its place in OpenAPI,
//! so the three cannot differ.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::call::{Call, Tag};
use super::fault::{Fault, Outcome};
use super::output::{JSON, Json, Output, describe_json, response};
use super::{Admin, aside, browser};

const BODY_BYTES: usize = 1 << 20;
/// Definitions are large, and only an administrator sends them.
const ADMINISTRATOR_BODY_BYTES: usize = 32 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);

/// Every query parameter: its name, type and meaning.
const PARAMETERS: &[(&str, &str, &str)] = &[
    ("page", "integer", "Asks for one page, counted from 1, in place of the whole list"),
    ("page_size", "integer", "How many items a page has: 1 to 500, by default 100"),
    ("name", "string", "Keeps the items whose name contains this, in any case"),
    ("use_regex", "boolean", "Takes `name` as a regular expression"),
    ("sort", "string", "The field to sort by"),
    ("sort_reverse", "boolean", "Sorts from the highest down"),
    ("columns", "string", "The fields to show, with commas between them"),
    ("after", "string", "The `next` of the page before"),
    ("limit", "integer", "The most items: 1 to 1000, by default 100; in a trace 100 and 20"),
    ("truncate", "integer", "The most bytes to show of each body, by default 65536"),
    ("kind", "string", "Keeps the changes to this kind of thing"),
    ("user", "string", "Keeps what this user did"),
    ("version", "integer", "Refuses unless this is the current version"),
    ("if-empty", "boolean", "Refuses if it holds messages"),
    ("if-unused", "boolean", "Refuses if it has consumers or bindings"),
    ("filter", "string", "An MQTT topic filter, by default `#`"),
    ("prefix", "string", "What the subjects begin with, up to and with a `/`"),
    ("id", "integer", "Looks up the message with this id"),
    ("key", "string", "Looks up the messages with this key"),
    ("topic", "string", "Looks for the key in this topic only"),
    ("since", "integer", "Keeps what is later than this time"),
    ("span", "string", "`hour`, `day` or `week`, by default the first"),
    ("section", "string", "`slots`, `latencies`, `events`, `problems`, `topics` or `clients`"),
];

type Answer = BoxFuture<'static, Outcome<Response>>;
type Handler = Arc<dyn Fn(Request) -> Answer + Send + Sync>;
type CallHandler = Box<dyn Fn(Call, Bytes) -> Answer + Send + Sync>;

pub struct Routes {
    admin: Arc<Admin>,
    router: Router,
    paths: Value,
    schemas: SchemaGenerator,
    /// The least tag of the paths that are added next.
    pub tag: Tag,
}

impl Routes {
    pub fn new(admin: Arc<Admin>) -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        let (router, schemas) = (Router::new(), settings.into_generator());
        Self { admin, router, paths: json!({}), schemas, tag: Tag::Administrator }
    }

    /// Adds a path that takes no body. `line` is like `GET /api/things/{name}?limit&after`.
    pub fn add<O: Output, F>(&mut self, line: &str, summary: &str, handler: fn(Call) -> F)
    where
        F: Future<Output = Outcome<O>> + Send + 'static,
    {
        let operation = self.operation::<O>(line, summary);
        self.guarded(line, operation, Box::new(move |call, _| Box::pin(respond(handler(call)))));
    }

    /// Adds a path that takes JSON. An empty body counts as `{}`.
    pub fn add_json<I, O: Output, F>(
        &mut self,
        line: &str,
        summary: &str,
        handler: fn(Call, I) -> F,
    ) where
        I: DeserializeOwned + JsonSchema + Send + 'static,
        F: Future<Output = Outcome<O>> + Send + 'static,
    {
        let mut operation = self.operation::<O>(line, summary);
        operation["requestBody"] = describe_json("The request", self.schemas.subschema_for::<I>());
        let handler = move |call, body: Bytes| -> Answer {
            Box::pin(async move {
                let parse = move || read_json(if body.is_empty() { b"{}" } else { &body });
                let input = aside(parse).await;
                let input = input.map_err(|error| Fault::invalid(format!("the body: {error}")))?;
                respond(handler(call, input)).await
            })
        };
        self.guarded(line, operation, Box::new(handler));
    }

    /// Adds a path that needs no login, and so must tell nothing but health.
    pub fn add_public<O: Output, F>(&mut self, line: &str, summary: &str, run: fn(Arc<Admin>) -> F)
    where
        F: Future<Output = Outcome<O>> + Send + 'static,
    {
        let (mut operation, admin) = (self.operation::<O>(line, summary), self.admin.clone());
        operation["security"] = json!([]);
        let handler = move |_| -> Answer {
            let output = run(admin.clone());
            Box::pin(async { Ok(output.await?.respond()) })
        };
        self.route(line, operation, Arc::new(handler));
    }

    fn operation<O: Output>(&mut self, line: &str, summary: &str) -> Value {
        let mut responses = O::describe(&mut self.schemas);
        responses["default"] = describe_json("A failure", self.schemas.subschema_for::<Fault>());
        json!({
            "summary": summary,
            "parameters": parameters(line, O::PARAMETERS),
            "responses": responses,
        })
    }

    fn guarded(&mut self, line: &str, mut operation: Value, handler: CallHandler) {
        let (admin, tag, handler) = (self.admin.clone(), self.tag, Arc::new(handler));
        operation["description"] =
            format!("Needs the tag `{}`, or a higher one.", tag.name()).into();
        let guarded = move |request: Request| -> Answer {
            let (admin, handler) = (admin.clone(), handler.clone());
            Box::pin(async move {
                let (parts, body) = request.into_parts();
                browser::check_site(&parts.headers)?;
                browser::check_content_type(&parts, !body.is_end_stream())?;
                let call = Call::begin(admin, parts, tag).await?;
                handler(call, read(body, tag).await?).await
            })
        };
        self.route(line, operation, Arc::new(guarded));
    }

    fn route(&mut self, line: &str, operation: Value, handler: Handler) {
        let mut words = line.split([' ', '?']);
        let (method, path) = words.next().zip(words.next()).expect("a method and a path");
        self.paths[path][method.to_lowercase()] = operation;
        let filter = method.parse::<Method>().ok().and_then(|it| MethodFilter::try_from(it).ok());
        let serve = move |request: Request| {
            let is_script = browser::is_script(request.headers());
            let answer = handler(request);
            async move {
                let mut response = finished(answer.await);
                if is_script {
                    response.headers_mut().remove(header::WWW_AUTHENTICATE);
                }
                response
            }
        };
        let router = std::mem::take(&mut self.router);
        self.router = router.route(path, on(filter.expect("a method"), serve));
    }

    /// Adds the OpenAPI document, which tells of itself too.
    pub fn finish(mut self) -> Router {
        let (line, document) = ("GET /api/openapi.json", Arc::new(OnceLock::<Bytes>::new()));
        let (operation, shown) =
            (self.operation::<Json<Value>>(line, "This API"), document.clone());
        let handler = move |_, _| -> Answer {
            let text = shown.get().cloned().unwrap_or_default();
            Box::pin(async { Ok(response(StatusCode::OK, JSON, text.into())) })
        };
        self.tag = Tag::Management;
        self.guarded(line, operation, Box::new(handler));
        // As text it takes a twentieth of the memory.
        document.get_or_init(|| {
            let tree = json!({
                "openapi": "3.1.0",
                "info": { "title": "BraidMQ", "version": env!("CARGO_PKG_VERSION") },
                "security": [{ "password": [] }, { "token": [] }],
                "paths": self.paths,
                "components": {
                    "schemas": self.schemas.take_definitions(true),
                    "securitySchemes": {
                        "password": { "type": "http", "scheme": "basic" },
                        "token": { "type": "http", "scheme": "bearer" },
                    },
                },
            });
            tree.to_string().into()
        });
        let refuse = |status, reason: &str| finished(Err(Fault::new(status, reason)));
        self.router
            .method_not_allowed_fallback(move || async move {
                refuse(StatusCode::METHOD_NOT_ALLOWED, "the path does not take that method")
            })
            .fallback(move || async move {
                refuse(StatusCode::NOT_FOUND, "no such path; /api/openapi.json lists them")
            })
    }
}

async fn respond<O: Output>(output: impl Future<Output = Outcome<O>>) -> Outcome<Response> {
    let output = output.await?;
    Ok(aside(|| output.respond()).await)
}

pub fn finished(outcome: Outcome<Response>) -> Response {
    let mut response = outcome.unwrap_or_else(Fault::into_response);
    browser::protect(response.headers_mut());
    response
}

async fn read(body: Body, tag: Tag) -> Outcome<Bytes> {
    let most = if tag == Tag::Administrator { ADMINISTRATOR_BODY_BYTES } else { BODY_BYTES };
    let late = |_| Fault::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
    tokio::time::timeout(BODY_TIME, to_bytes(body, most)).await.map_err(late)?.map_err(|_| {
        let reason = format!("the body is cut short, or has over {} MiB", most >> 20);
        Fault::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    })
}

fn parameters(line: &str, usual: &[&str]) -> Vec<Value> {
    let (path, query) = line.split_once('?').unwrap_or((line, ""));
    let in_path = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(|name| {
        json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } })
    });
    let in_query = query.split_terminator('&').chain(usual.iter().copied()).map(|name| {
        let (_, kind, text) = PARAMETERS.iter().find(|it| it.0 == name).expect("a known parameter");
        json!({ "name": name, "in": "query", "description": text, "schema": { "type": kind } })
    });
    in_path.chain(in_query).collect()
}

/// A fault is placed by its path, as the sender may have laid the text out otherwise than its file.
fn read_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| {
        let mut again = serde_json::Deserializer::from_slice(body);
        match serde_path_to_error::deserialize::<_, T>(&mut again) {
            Err(placed) if error.is_data() => placed.to_string(),
            _ => error.to_string(),
        }
    })
}
