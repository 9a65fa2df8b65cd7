//! Crashes under load.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use braidmq_client::Message;

use super::rig::*;

const BLOCK: usize = 4096;

/// Leaves two blocks of noise after the written part of each segment, as a torn write would.
fn tear_the_log(data_dir: &Path, random: &mut fastrand::Rng) {
    let mut torn = 0;
    for entry in fs::read_dir(data_dir).unwrap().map(Result::unwrap) {
        if !entry.file_name().to_string_lossy().starts_with("segment-") {
            continue;
        }
        let bytes = fs::read(entry.path()).unwrap();
        if let Some(last @ 1..) = bytes.chunks(BLOCK).rposition(|block| block != [0; BLOCK]) {
            let mut noise = [0; 2 * BLOCK];
            random.fill(&mut noise);
            let file = OpenOptions::new().write(true).open(entry.path()).unwrap();
            file.write_all_at(&noise, ((last + 1) * BLOCK) as u64).unwrap();
            torn += 1;
        }
    }
    assert!(torn > 0);
}

#[tokio::test]
async fn delayed_messages_fire_once_through_restarts() {
    const COUNT: u64 = 100_000;
    let mut rig = Rig::start().await;
    let first_due = SystemTime::now() + ms(2000);
    for number in 0..COUNT {
        let (body, due) = (number.to_string(), first_due + ms(number / 16));
        rig.producer.enqueue(Message::new("orders", &body).with_delay(due)).await.unwrap();
    }
    soon(rig.producer.flush()).await.unwrap();
    for (fired, stop_cleanly) in [(COUNT / 5, false), (COUNT / 2, true), (COUNT * 4 / 5, false)] {
        eventually("more have fired", async || rig.count("orders").await >= fired).await;
        rig = if stop_cleanly { rig.restart().await } else { rig.crash().await };
    }
    eventually("all have fired", async || rig.admin.timers(None, 1).await == Ok(vec![])).await;
    assert!(sorted(rig.contents("orders").await) == numbers(0..COUNT));
}

#[tokio::test]
async fn messages_that_fall_due_in_a_long_outage_fire_once() {
    let rig = Rig::start().await;
    for number in 0..1000 {
        let body = number.to_string();
        let message = Message::new("orders", &body).with_delay(ms(1000 + number));
        rig.producer.enqueue(message).await.unwrap();
    }
    rig.producer.flush().await.unwrap();
    let rig = rig.crash_and(|_| std::thread::sleep(ms(10_500))).await;
    eventually("all have fired", async || rig.count("orders").await >= 1000).await;
    assert_eq!(sorted(rig.crash().await.contents("orders").await), numbers(0..1000));
}

#[tokio::test]
async fn the_index_matches_the_log_after_crashes_with_torn_tails() {
    let (mut rig, mut random) = (Rig::start().await, fastrand::Rng::with_seed(11));
    let mut stored = 0;
    for _ in 0..3 {
        rig.fill("orders", stored..stored + 2000).await;
        for number in stored + 2000..stored + 4000 {
            rig.producer.enqueue(Message::new("orders", &number.to_string())).await.unwrap();
        }
        pause(random.u64(1..20)).await;
        rig = rig.crash_and(|broker| tear_the_log(&broker.data_dir(), &mut random)).await;
        let contents = rig.contents("orders").await;
        assert!(contents.len() as u64 >= stored + 2000);
        stored = contents.len() as u64;
        assert!(contents == numbers(0..stored));
    }
}
