//! What waits to happen: delayed messages, and undecided transactions.

use braidmq_model::{
    Message, MessageId, Reply, Request, TimerId, TimerInfo, Timestamp, TopicRequest,
    TransactionInfo, TransactionRequest, TransactionState,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::messages::Head;
use crate::admin::aside;
use crate::admin::call::Call;
use crate::admin::fault::{Fault, Outcome};
use crate::admin::listing::Run;
use crate::admin::output::{Done, Json};
use crate::admin::routes::Routes;
use crate::engine::limits::FOUND_BYTES;

pub fn add(routes: &mut Routes) {
    routes.add("GET /api/timers/{vhost}?after&limit", "Delayed messages, soonest first", timers);
    routes.add("DELETE /api/timers/{vhost}/{timer}", "Withdraws a delayed message", cancel);
    routes.add("GET /api/transactions/{vhost}?after&limit", "Undecided transactions", transactions);
    let path = "POST /api/transactions/{vhost}/{id}";
    routes.add(&format!("{path}/commit"), "Commits a transaction", |call| decide(call, true));
    routes.add(&format!("{path}/rollback"), "Rolls a transaction back", |call| decide(call, false));
}

/// A delayed message.
#[derive(Serialize, JsonSchema)]
struct Timer {
    name: String,
    /// In milliseconds since 1970.
    due: u64,
    #[serde(flatten)]
    head: Head,
}

fn timer_name(id: TimerId) -> String {
    format!("{}-{}", id.due.0, id.message.0)
}

fn timer_id((due, message): (u64, u64)) -> TimerId {
    TimerId { due: Timestamp(due), message: MessageId(message) }
}

async fn timers(mut call: Call) -> Outcome<Json<Run<Timer>>> {
    let (after, limit, now) = (call.cursor()?.map(timer_id), call.limit()?, call.now());
    let timers = match call.ask(Request::Topic(TopicRequest::Timers { after, limit })).await? {
        Reply::Timers(timers) => timers,
        other => return Err(Fault::unexpected(other)),
    };
    let bytes: usize = timers.iter().map(|timer| timer.head.len()).sum();
    let is_full = timers.len() == limit as usize || bytes >= FOUND_BYTES;
    let next = timers.last().filter(|_| is_full).map(|last| timer_name(last.id));
    let show = move |TimerInfo { id, head }| Timer {
        name: timer_name(id),
        due: id.due.0,
        head: Head::new(id.message, Message::new(&head), now),
    };
    Ok(Json(Run { items: aside(move || timers.into_iter().map(show).collect()).await, next }))
}

async fn cancel(mut call: Call) -> Outcome<Done> {
    let name = call.part("timer");
    let id = crate::admin::listing::pair(&name).ok_or_else(|| Fault::missing("timer", &name))?;
    call.ask(Request::Topic(TopicRequest::CancelTimer(timer_id(id)))).await.map(|_| Done::Changed)
}

/// An undecided transaction.
#[derive(Serialize, JsonSchema)]
struct Transaction {
    id: String,
    /// The producer group that is asked about it.
    group: String,
    /// `prepared`, or `parked` once its producers are no longer asked.
    state: &'static str,
    /// In milliseconds since 1970.
    prepared_at: u64,
    checks: u32,
    messages: u32,
}

async fn transactions(mut call: Call) -> Outcome<Json<Run<Transaction>>> {
    let (after, limit) = (call.query("after")?, call.limit()?);
    let open =
        match call.ask(Request::Transaction(TransactionRequest::List { after, limit })).await? {
            Reply::Transactions(open) => open,
            other => return Err(Fault::unexpected(other)),
        };
    let next = open.get(limit as usize - 1).map(|last| last.id.clone());
    let items = open.into_iter().map(|info| {
        let TransactionInfo { id, group, state, prepared_at, checks, messages } = info;
        let state = if state == TransactionState::Parked { "parked" } else { "prepared" };
        Transaction { id, group, state, prepared_at: prepared_at.0, checks, messages }
    });
    Ok(Json(Run { items: items.collect(), next }))
}

async fn decide(mut call: Call, commit: bool) -> Outcome<Done> {
    let request = TransactionRequest::Decide { id: call.part("id"), commit };
    call.ask(Request::Transaction(request)).await.map(|_| Done::Changed)
}
