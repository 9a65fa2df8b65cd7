//! Calls of a broker's HTTP API.

use base64::prelude::{BASE64_STANDARD, Engine};
use braidmq::cli::bench::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::broker::Broker;

/// The size of the answer, which is not parsed: that would take the core from the live traffic.
pub async fn fetch(broker: &Broker<'_>, path: &str) -> Result<u64> {
    request(broker, "GET", path, "").await
}

/// The same, with any method and a body in JSON. Another's broker is asked as `guest`.
pub async fn request(broker: &Broker<'_>, method: &str, path: &str, body: &str) -> Result<u64> {
    let mut head = format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n");
    head += &format!("Content-Type: application/json\r\nContent-Length: {}\r\n", body.len());
    if !broker.is_own() {
        head += &format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode("guest:guest"));
    }
    let mut socket = TcpStream::connect(&broker.http).await?;
    socket.write_all(format!("{head}\r\n{body}").as_bytes()).await?;
    let mut status = [0; 10];
    socket.read_exact(&mut status).await?;
    if &status != b"HTTP/1.1 2" {
        let mut answer = String::from_utf8_lossy(&status).into_owned();
        socket.read_to_string(&mut answer).await?;
        return Err(format!("{method} {path}: {answer}").into());
    }
    Ok(tokio::io::copy(&mut socket, &mut tokio::io::sink()).await?)
}
