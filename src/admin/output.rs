//! What handlers return: how each kind becomes a response, and how OpenAPI describes it.

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

pub const JSON: &str = "application/json";

pub trait Output: Send + 'static {
    /// The query parameters that every path with this output takes.
    const PARAMETERS: &[&str] = &[];

    fn respond(self) -> Response;

    /// OpenAPI's Responses Object.
    fn describe(schemas: &mut SchemaGenerator) -> Value;
}

pub struct Json<T>(pub T);

/// Plain text.
pub struct Text(pub String);

/// A change that is on disk.
pub enum Done {
    Created,
    /// It exists at this path, which is relative and percent-encoded.
    CreatedAt(String),
    Changed,
}

impl Done {
    pub fn put(created: bool) -> Self {
        if created { Self::Created } else { Self::Changed }
    }
}

pub fn response(status: StatusCode, content_type: &'static str, body: Vec<u8>) -> Response {
    let builder = Response::builder().status(status).header(header::CONTENT_TYPE, content_type);
    builder.body(body.into()).expect("a fixed header is valid")
}

pub fn json_response(status: StatusCode, value: &impl Serialize) -> Response {
    response(status, JSON, serde_json::to_vec(value).expect("a reply serializes"))
}

pub fn describe_json(description: &str, schema: impl Serialize) -> Value {
    json!({ "description": description, "content": { JSON: { "schema": schema } } })
}

impl<T: Serialize + JsonSchema + Send + 'static> Output for Json<T> {
    fn respond(self) -> Response {
        json_response(StatusCode::OK, &self.0)
    }

    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({ "200": describe_json("The answer", schemas.subschema_for::<T>()) })
    }
}

impl Output for Text {
    fn respond(self) -> Response {
        // The version is that of Prometheus's format, and means nothing to other readers.
        response(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", self.0.into())
    }

    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({ "200": { "description": "The answer", "content": { "text/plain": {} } } })
    }
}

impl Output for Done {
    fn respond(self) -> Response {
        let mut response = Response::new(Body::empty());
        *response.status_mut() = if matches!(self, Self::Changed) {
            StatusCode::NO_CONTENT
        } else {
            StatusCode::CREATED
        };
        if let Self::CreatedAt(path) = self {
            let path = HeaderValue::try_from(path).expect("a path is percent-encoded");
            response.headers_mut().insert(header::LOCATION, path);
        }
        response
    }

    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({ "2XX": { "description": "201 if it was made, else 204. The change is on disk" } })
    }
}
