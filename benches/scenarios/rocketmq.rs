//! RocketMQ's sends, with one call for each message, beside a gRPC handler that does nothing.
//!
//! A gRPC client costs more than either server, so the load writes HTTP/2's frames by itself.

use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use braidmq::access::signature;
use braidmq::cli::bench::Result;
use braidmq_rocketmq::Frame;
use braidmq_rocketmq::v2::{
    Code, Message, Resource, SendAnswer, SendRequest, Status, System, Time,
};
use futures_util::future::{Ready, ready, try_join_all};
use prost::Message as _;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{Grpc, NamedService, UnaryService};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::access::ROOT;
use crate::broker::{Broker, Process};
use crate::figures::{many, rate_of};
use crate::setup::Setup;

const CLIENTS: u32 = 8;
/// The calls that each client has in flight.
const WINDOW: u32 = 128;
const BODY_BYTES: usize = 128;

/// HTTP/2's frame types and flags (RFC 9113, section 6).
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

struct Key {
    id: String,
    secret: String,
}

pub async fn send(setup: &Setup) -> Result<String> {
    let mut broker = Broker::start(setup)?;
    let key = make_key(&mut broker)?;
    let ours = measure(setup, broker.listener("native")?, &key, || broker.processor_time()).await?;
    drop(broker);

    let mut command = Command::new("taskset");
    command.args(["-c", &setup.broker_cores]).arg(std::env::current_exe()?).arg("--serve-empty");
    let mut server = Process(command.stdout(Stdio::piped()).spawn()?);
    let address = BufReader::new(server.0.stdout.take().expect("it is piped")).lines().next();
    let address = address.ok_or("the empty handler did not start")??;
    let empty = measure(setup, &address, &key, || server.processor_time()).await?;

    let rate = |(calls, time, _): (u32, Duration, _)| f64::from(calls) / time.as_secs_f64();
    let show = |(calls, time, work): (u32, Duration, Duration)| {
        format!("{} at {} ns each", rate_of(calls, time), many((work / calls).as_nanos() as u64))
    };
    let share = 100.0 * rate(ours) / rate(empty);
    Ok(format!("{} synced: {share:.0}% of an empty handler's {}", show(ours), show(empty)))
}

fn make_key(broker: &mut Broker<'_>) -> Result<Key> {
    broker.end_open_mode()?;
    let answer = broker.command(&format!("access-keys add {ROOT} --user {ROOT} --json"), "")?;
    let key: serde_json::Value = serde_json::from_slice(&answer)?;
    let field = |name: &str| key[name].as_str().map(String::from).ok_or("no access key was made");
    Ok(Key { id: field("id")?, secret: field("secret")? })
}

/// How many calls succeeded, in what time, and with how much of the server's processor time.
async fn measure(
    setup: &Setup,
    address: &str,
    key: &Key,
    processor_time: impl Fn() -> Result<Duration>,
) -> Result<(u32, Duration, Duration)> {
    let (began, before) = (Instant::now(), processor_time()?);
    let end = began + setup.duration(5);
    let calls = try_join_all((0..CLIENTS).map(|number| produce(address, key, number, end))).await?;
    Ok((calls.into_iter().sum(), began.elapsed(), processor_time()? - before))
}

/// Sends until `end`, with the headers and fields of an SDK, and returns how many it sent.
async fn produce(address: &str, key: &Key, number: u32, end: Instant) -> Result<u32> {
    let mut socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (mut input, mut out) = (Vec::new(), b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec());
    put_frame(&mut out, SETTINGS, 0, 0, &[]);
    put_frame(&mut out, WINDOW_UPDATE, 0, 0, &(i32::MAX - 65_535).to_be_bytes());
    let client_id = format!("bench@{}@{number}", std::process::id());
    let (request, mut headers) = (request(), Vec::new());
    let (mut sent, mut stored, mut answered, mut signed) = (0, 0, 0, String::new());
    loop {
        let time = humantime::format_rfc3339_seconds(SystemTime::now())
            .to_string()
            .replace(['-', ':'], "");
        // The first answer comes after the server has widened its window.
        let window = if answered == 0 { 1 } else { WINDOW };
        let wanted = if Instant::now() < end { answered + window } else { sent };
        while sent < wanted {
            headers.clear();
            if signed == time {
                // The lasting headers are the newest entries of HPACK's table (RFC 7541, 2.3.3).
                headers.extend((0..LASTING_HEADERS as u8).rev().map(|age| 0x80 | (62 + age)));
            } else {
                put_lasting_headers(&mut headers, address, &client_id, key, &time);
                signed.clone_from(&time);
            }
            put_header(&mut headers, 0, "x-mq-request-id", &format!("{sent:036}"));
            put_frame(&mut out, HEADERS, END_HEADERS, 2 * sent + 1, &headers);
            put_frame(&mut out, DATA, END_STREAM, 2 * sent + 1, &request);
            sent += 1;
        }
        if answered == sent {
            return if stored == sent { Ok(sent) } else { Err("a call had no answer".into()) };
        }
        socket.write_all(&out).await?;
        out.clear();
        input.reserve(64 << 10);
        if socket.read_buf(&mut input).await? == 0 {
            return Err("the server closed the connection".into());
        }
        let mut rest = &input[..];
        while let Some(([a, b, c, kind, flags, ..], after)) = rest.split_first_chunk::<9>()
            && let Some((payload, after)) =
                after.split_at_checked(u32::from_be_bytes([0, *a, *b, *c]) as usize)
        {
            rest = after;
            match (*kind, flags & 1) {
                (DATA, _) => {
                    let status = SendAnswer::decode(payload.get(5..).unwrap_or_default())?.status;
                    match status.unwrap_or_default() {
                        status if status.code() == Code::Ok => stored += 1,
                        status => return Err(format!("a send failed: {status:?}").into()),
                    }
                }
                (HEADERS, END_STREAM) => answered += 1,
                (SETTINGS, 0) => put_frame(&mut out, SETTINGS, ACK, 0, &[]),
                (PING, 0) => put_frame(&mut out, PING, ACK, 0, payload),
                (RST_STREAM | GOAWAY, _) => return Err("the server ended a call".into()),
                _ => {}
            }
        }
        input.drain(..input.len() - rest.len());
    }
}

/// A send, with gRPC's prefix.
fn request() -> Vec<u8> {
    let system = System { id: "0".repeat(34), born: Some(Time::of(1 << 40)), ..System::default() };
    let message = Message {
        topic: Some(Resource { name: "bench".into(), ..Resource::default() }),
        system: Some(system),
        body: vec![7; BODY_BYTES].into(),
        ..Message::default()
    };
    let encoded = SendRequest { messages: vec![message] }.encode_to_vec();
    [&[0][..], &(encoded.len() as u32).to_be_bytes(), &encoded].concat()
}

const LASTING_HEADERS: usize = 13;

fn put_lasting_headers(out: &mut Vec<u8>, address: &str, client_id: &str, key: &Key, time: &str) {
    let authorization = format!(
        "MQv2-HMAC-SHA1 Credential={}, SignedHeaders=x-mq-date-time, Signature={}",
        key.id,
        signature::sign(&key.secret, time)
    );
    let headers: [_; LASTING_HEADERS] = [
        (":method", "POST"),
        (":scheme", "http"),
        (":authority", address),
        (":path", "/apache.rocketmq.v2.MessagingService/SendMessage"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
        ("grpc-timeout", "3S"),
        ("x-mq-language", "JAVA"),
        ("x-mq-protocol", "v2"),
        ("x-mq-client-version", "5.0.0"),
        ("x-mq-client-id", client_id),
        ("x-mq-date-time", time),
        ("authorization", &authorization),
    ];
    headers.into_iter().for_each(|(name, value)| put_header(out, 0x40, name, value));
}

/// A literal header, which enters the table if `form` is 0x40 (RFC 7541, 6.2).
fn put_header(out: &mut Vec<u8>, form: u8, name: &str, value: &str) {
    out.push(form);
    for text in [name, value] {
        out.push(text.len().min(127) as u8);
        if let Some(more) = text.len().checked_sub(127) {
            prost::encoding::encode_varint(more as u64, out);
        }
        out.extend_from_slice(text.as_bytes());
    }
}

fn put_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.extend_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
    out.extend_from_slice(&[kind, flags]);
    out.extend_from_slice(&stream.to_be_bytes());
    out.extend_from_slice(payload);
}

/// Prints an address, and there answers every call with OK, without decoding it.
pub async fn serve_empty() -> Result {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
    println!("{}", incoming.local_addr()?);
    Ok(Server::builder().add_service(Empty).serve_with_incoming(incoming).await?)
}

#[derive(Clone)]
struct Empty;

impl NamedService for Empty {
    const NAME: &str = "apache.rocketmq.v2.MessagingService";
}

impl UnaryService<Frame> for Empty {
    type Response = SendAnswer;
    type Future = Ready<std::result::Result<tonic::Response<SendAnswer>, tonic::Status>>;

    fn call(&mut self, _: tonic::Request<Frame>) -> Self::Future {
        let status = Some(Status::new(Code::Ok, ""));
        ready(Ok(tonic::Response::new(SendAnswer { status, entries: Vec::new() })))
    }
}

impl Service<http::Request<Body>> for Empty {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<std::result::Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: http::Request<Body>) -> Self::Future {
        Box::pin(async {
            Ok(Grpc::new(tonic_prost::ProstCodec::default()).unary(Self, call).await)
        })
    }
}
