//! A command that the broker holds for two seconds, and then gives to an MQTT device.
//!
//! ```sh
//! mosquitto_sub -v -q 1 -t 'valves/+/set'
//! cargo run --example close_valve [NATIVE_PORT]
//! ```

use std::error::Error;
use std::time::Duration;

use braidmq_client::{Client, Message, ProducerOptions};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let port: u16 = std::env::args().nth(1).map_or(Ok(8081), |port| port.parse())?;
    let client = Client::connect(format!("127.0.0.1:{port}")).await?;
    let producer = client.producer(ProducerOptions::default()).await?;

    // The topic keeps a record of the command, and the subject is what devices subscribe to.
    let command = Message::new("commands", "close").with_subject("valves/garden/set");
    let receipt = producer.send(command.with_delay(Duration::from_secs(2))).await?;

    // Until it is due, `client.admin().cancel_timer(timer)` would take it back.
    let timer = receipt.timer().ok_or("the command was not delayed")?;
    println!("the command is stored");
    println!("it is due at {} ms", timer.due_ms);
    Ok(())
}
