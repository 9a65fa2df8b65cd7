//! Which broker to ask, and the asking.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use braidmq_native::authorization;
use clap::Args;
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::order::Order;
use super::{Fallible, table};
use crate::cli::remote::{LOGIN_HINT, password};
use crate::cli::trust::Trust;

const CONNECTING: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 1 << 30;

#[derive(Args)]
#[command(next_help_heading = "Broker")]
pub struct Target {
    /// The broker's HTTP listener
    #[arg(long, global = true, value_name = "ADDR", default_value = "127.0.0.1:15672")]
    http: String,
    /// The virtual host to work in
    #[arg(long, global = true, value_name = "NAME", default_value = "/")]
    pub vhost: String,
    /// The user to log in as. The password, or a token, is read from BRAIDMQ_PASSWORD
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// Print the API's answer as it is
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    trust: Trust,
}

impl Target {
    /// The answer: null if it is empty, and a string if it is CSV.
    pub fn send(&self, order: &Order) -> Fallible<Value> {
        let mut request = Request::builder()
            .method(&order.method)
            .uri(&order.path)
            .header(header::HOST, &self.http)
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(user) = &self.user {
            request = request.header(authorization::KEY, authorization::basic(user, &password()?));
        }
        let request =
            request.body(order.body.as_ref().map_or(Body::empty(), |it| it.to_string().into()))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let exchanged = runtime.block_on(self.exchange(request));
        let (status, answer) =
            exchanged.map_err(|cause| format!("no answer from {}: {cause}", self.http))?;
        match answer.get("reason").map(table::cell) {
            _ if status.is_success() => Ok(answer),
            Some(reason) if status == StatusCode::UNAUTHORIZED && self.user.is_none() => {
                Err(format!("{reason}; {LOGIN_HINT}").into())
            }
            reason => {
                Err(reason.unwrap_or_else(|| format!("{} answered {status}", self.http)).into())
            }
        }
    }

    async fn exchange(&self, request: Request<Body>) -> Fallible<(StatusCode, Value)> {
        let socket = tokio::time::timeout(CONNECTING, TcpStream::connect(&self.http)).await??;
        if !self.trust.is_on() {
            return Self::exchange_on(socket, request).await;
        }
        let handshake = tokio::time::timeout(CONNECTING, self.trust.connect(&self.http, socket));
        Self::exchange_on(handshake.await??, request).await
    }

    pub async fn exchange_on(
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        request: Request<Body>,
    ) -> Fallible<(StatusCode, Value)> {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = to_bytes(Body::new(body), ANSWER_BYTES).await?;
        let kind = head.headers.get(header::CONTENT_TYPE);
        if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/csv")) {
            return Ok((head.status, String::from_utf8_lossy(&body).into()));
        }
        let answer = match serde_json::from_slice(&body) {
            Err(_) if body.is_empty() || !head.status.is_success() => Value::Null,
            parsed => parsed?,
        };
        Ok((head.status, answer))
    }
}
