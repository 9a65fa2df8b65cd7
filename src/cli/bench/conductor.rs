//! Takes a run through its stages, watches for failure and silence, and shows progress.
//!
//! Every subscription is confirmed before anything is published, so whatever is missing at the end
//! was lost by the broker. Every wait ends once nothing has happened for the plan's timeout.

use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::amqp::Amqp;
use super::mqtt::Mqtt;
use super::native::Native;
use super::pace::Pace;
use super::plan::{Phase, Protocol};
use super::report::{Progress, Report};
use super::run::{Run, Stage, Tally};
use super::{Client, Plan, Result, Sink, Source};

/// How many clients connect at once, which is less than the usual backlog of a listener.
const CONNECTING: u32 = 100;
const POLL: Duration = Duration::from_millis(10);

/// How long to listen on for duplicates after the last delivery.
const LINGER: Duration = Duration::from_millis(100);

/// Awaits a function of [`Client`] for a protocol.
macro_rules! speak {
    ($protocol:expr, $function:ident $arguments:tt) => {
        match $protocol {
            Protocol::Mqtt => Mqtt::$function $arguments.await,
            Protocol::Amqp => Amqp::$function $arguments.await,
            Protocol::Native => Native::$function $arguments.await,
        }
    };
}

pub(super) async fn conduct(plan: Plan, interrupts: &Notify) -> Result<Report> {
    let mut conductor = Conductor {
        run: Rc::new(Run::new(plan)),
        clients: JoinSet::new(),
        interrupts,
        progress: Progress::default(),
    };
    let measured = conductor.measure().await;
    conductor.clients.shutdown().await;
    conductor.progress.clear();

    // The backlog of a fill is its purpose, and that of a failed drain can be drained again.
    let plan = &conductor.run.plan;
    if plan.phase.is_none() || plan.phase == Some(Phase::Drain) && measured.is_ok() {
        let cleaned = clean_up(&conductor.run).await;
        if let (Ok(()), Err(error)) = (&measured, cleaned) {
            eprintln!("cannot delete the run's sessions, queues or topics: {error}");
        }
    }
    measured.map(|()| Report::new(plan, &conductor.run.tally.borrow()))
}

async fn clean_up(run: &Run) -> Result {
    let plan = &run.plan;
    let mut cleaning = pin!(async {
        speak!(plan.output(), clean_up(run))?;
        if plan.input != plan.output() {
            speak!(plan.input, clean_up(run))?;
        }
        Ok(())
    });
    loop {
        let steps = run.tally.borrow().steps;
        match tokio::time::timeout(plan.timeout, &mut cleaning).await {
            Ok(cleaned) => return cleaned,
            Err(silence) if run.tally.borrow().steps == steps => return Err(silence.into()),
            Err(_) => {}
        }
    }
}

/// The processor time that this process has used, if the system tells.
fn processor_time() -> Option<Duration> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    Some(Duration::from_millis(system.process(pid)?.accumulated_cpu_time()))
}

struct Conductor<'a> {
    run: Rc<Run>,
    clients: JoinSet<Result>,
    interrupts: &'a Notify,
    progress: Progress,
}

impl Conductor<'_> {
    async fn measure(&mut self) -> Result {
        let run = self.run.clone();
        let plan = &run.plan;
        let publishers = if plan.phase == Some(Phase::Drain) { 0 } else { plan.publishers };
        let clients = plan.subscribers + publishers;
        let offline = if plan.phase == Some(Phase::Fill) { plan.subscribers } else { 0 };

        for index in 0..clients {
            let subscribed = if index < plan.subscribers { 0 } else { plan.subscribers };
            let ready = index.saturating_sub(CONNECTING).max(subscribed);
            self.require("a reply", |tally| tally.ready >= ready).await?;
            self.clients.spawn_local(client(run.clone(), index));
        }
        self.require("a reply", |tally| tally.ready == clients && tally.finished == offline)
            .await?;

        let (used, began) = (processor_time(), Instant::now());
        if plan.phase == Some(Phase::Drain) {
            let owed = |publisher| plan.deliveries(publisher, plan.quota(publisher).unwrap_or(0));
            run.tally.borrow_mut().expected = (0..plan.publishers).map(owed).sum();
        } else {
            run.start.set(Instant::now());
            run.enter(Stage::Publishing);
            let _ringing =
                Pace::of(plan).map(|pace| pace.ring(run.start.get(), run.alarms.clone()));
            let finished = offline + publishers;
            self.require("the broker to take messages", |tally| tally.finished == finished).await?;
        }

        run.enter(Stage::Finishing);
        if plan.phase != Some(Phase::Fill) {
            let delay = Duration::from_millis(plan.delay_ms().unwrap_or(0));
            self.wait(delay, |tally| tally.delivered.messages >= tally.expected).await?;
        }
        let used = processor_time().zip(used).map(|(after, before)| after.saturating_sub(before));
        run.tally.borrow_mut().busy = used.map(|used| used.div_duration_f64(began.elapsed()));
        if plan.phase != Some(Phase::Fill) {
            tokio::time::sleep(LINGER).await;
        }
        run.enter(Stage::Stopping);
        self.require("the broker to close", |tally| tally.finished == clients).await
    }

    async fn require(&mut self, what: &str, condition: impl Fn(&Tally) -> bool) -> Result {
        let turn = Pace::of(&self.run.plan).map_or(0, |pace| pace.due_ns(1));
        if self.wait(Duration::from_nanos(turn), condition).await? {
            return Ok(());
        }
        let timeout = humantime::format_duration(self.run.plan.timeout);
        Err(format!("gave up after waiting {timeout} for {what}").into())
    }

    /// Whether `condition` came true before a silence of the timeout and `grace`.
    async fn wait(&mut self, grace: Duration, condition: impl Fn(&Tally) -> bool) -> Result<bool> {
        let run = &self.run;
        let mut latest = (0, Instant::now());
        while !condition(&run.tally.borrow()) {
            tokio::select! {
                Some(ended) = self.clients.join_next() => {
                    ended??;
                    run.tally.borrow_mut().finished += 1;
                }
                () = self.interrupts.notified() => {
                    if *run.stage.borrow() != Stage::Publishing || run.plan.phase.is_some() {
                        return Err("interrupted".into());
                    }
                    run.enter(Stage::Finishing);
                }
                () = tokio::time::sleep(POLL) => {}
            }
            let tally = run.tally.borrow();
            self.progress.show(run, &tally);
            let steps = u64::from(tally.ready + tally.finished) + tally.steps;
            let events = steps + tally.sent + tally.published.messages + tally.delivered.messages;
            if events != latest.0 {
                latest = (events, Instant::now());
            } else if latest.1.elapsed() > run.plan.timeout.saturating_add(grace) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Plays one client. Subscribers are numbered before publishers.
async fn client(run: Rc<Run>, index: u32) -> Result {
    let plan = &run.plan;
    let Some(index) = index.checked_sub(plan.subscribers) else {
        let mut sink = Sink::new(run.clone(), index);
        return speak!(plan.output(), subscribe(plan, &mut sink))
            .map_err(|error| format!("subscriber {index}: {error}").into());
    };
    let mut source = Source::new(run.clone(), index);
    speak!(plan.input, publish(plan, &mut source))
        .map_err(|error| format!("publisher {index}: {error}"))?;
    source.finish();
    Ok(())
}
