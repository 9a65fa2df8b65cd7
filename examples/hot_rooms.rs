//! A consumer group that gets only the hot readings out of MQTT telemetry.
//!
//! ```sh
//! cargo run --example hot_rooms [NATIVE_PORT]
//! mosquitto_pub -V 5 -q 1 -t rooms/attic/climate -m stuffy -D publish user-property celsius 34.5
//! ```

use std::error::Error;

use braidmq_client::{Captures, Client, ConsumerOptions, Filter, TopicSettings};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let port: u16 = std::env::args().nth(1).map_or(Ok(8081), |port| port.parse())?;
    let client = Client::connect(format!("127.0.0.1:{port}")).await?;

    // The topic stores what devices publish on these subjects.
    let captures = Some(Captures { filters: vec!["rooms/+/climate".into()] });
    client.admin().put_topic("climate", TopicSettings { captures, ..Default::default() }).await?;

    // The broker runs the filter, on the user properties. Other readings never come here.
    let options = ConsumerOptions::new("climate", "cooling").filter(Filter::sql("celsius > 30"));
    let mut consumer = client.consumer(options).await?;
    println!("waiting for hot readings");
    loop {
        let delivery = consumer.receive().await?;
        let reading = delivery.message();
        println!("{}: {}", reading.subject, String::from_utf8_lossy(reading.body));
        delivery.acknowledge();
    }
}
