//! An AMQP publisher whose message reaches MQTT devices.
//!
//! ```sh
//! mosquitto_sub -v -q 1 -t 'lamps/+/set'
//! cargo run --example switch_lamp [AMQP_PORT]
//! ```

use std::error::Error;

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{BasicProperties, Connection, ConnectionProperties};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let port: u16 = std::env::args().nth(1).map_or(Ok(5672), |port| port.parse())?;
    let url = format!("amqp://guest:guest@127.0.0.1:{port}/%2f");
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(ConfirmSelectOptions::default()).await?;

    // This routing key of `amq.topic` is the MQTT topic `lamps/hall/set`.
    let (exchange, key) = ("amq.topic".into(), "lamps.hall.set".into());
    let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
    let confirmation = channel.basic_publish(exchange, key, options, b"on", properties).await?;
    if !confirmation.await?.is_ack() {
        return Err("the broker refused the message".into());
    }
    println!("the broker confirmed the message");

    connection.close(200, "done".into()).await?;
    Ok(())
}
