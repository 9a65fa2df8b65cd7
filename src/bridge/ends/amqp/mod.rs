//! Another broker over AMQP 0-9-1. Each direction has its own connection, since a broker that is
//! short of room stops reading from its publishers, acknowledgements and all.

mod connection;
mod inbound;
mod mended;
mod outbound;

use std::sync::Arc;

use futures_util::future::OptionFuture;

use self::inbound::Inbound;
use self::outbound::Outbound;
use super::{Failure, Order, Port, Report};
use crate::bridge::remote::Remote;
use crate::bridge::runner::Job;

pub async fn serve(job: Arc<Job>, remote: Remote, mut port: Port) -> Result<(), Failure> {
    let (definition, reports) = (&job.stored.definition, port.reports.clone());
    let opening = async {
        let out = definition.out.as_ref().map(|leg| Outbound::open(&job, leg, &remote));
        let out = OptionFuture::from(out).await.transpose()?;
        let inward = definition.inward.as_ref().map(|leg| Inbound::open(&job, leg, &remote));
        Ok((out, OptionFuture::from(inward).await.transpose()?))
    };
    let Some((mut out, mut inward)) = port.greet(opening).await? else { return Ok(()) };
    reports.send(Report::Ready(usize::MAX));
    let ended = loop {
        let step = tokio::select! {
            order = port.orders.recv() => match (order, &mut out, &mut inward) {
                (None, ..) => break Ok(()),
                (Some(Order::Send(batch)), Some(out), _) => {
                    out.send(batch, &reports);
                    Ok(())
                }
                (Some(Order::Settle { count, bytes }), _, Some(inward)) => {
                    inward.settle(count, bytes)
                }
                _ => Ok(()),
            },
            Some(step) = OptionFuture::from(out.as_mut().map(|it| it.step(&reports))) => step,
            Some(step) = OptionFuture::from(inward.as_mut().map(|it| it.step(&reports))) => step,
        };
        if step.is_err() {
            break step;
        }
    };
    let out = OptionFuture::from(out.map(|it| it.connection.close()));
    tokio::join!(out, OptionFuture::from(inward.map(|it| it.connection.close())));
    ended
}
