//! An order goes into SQLite and its message to the broker: both or neither, wherever the
//! producer dies.
//!
//! ```sh
//! cargo run --example outbox -- shop.db order 7 --stall    # kill it once the order is saved
//! cargo run --example outbox -- shop.db check              # any other instance of the shop
//! cargo run -- consume orders
//! ```

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use braidmq_client::{Check, Client, Message, ProducerOptions, Resolution, Transaction};
use clap::{Parser, Subcommand};
use rusqlite::Connection;

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = "127.0.0.1:8081")]
    native: String,
    database: PathBuf,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Place an order
    Order {
        number: u32,
        /// Hang between the database's commit and the broker's
        #[arg(long)]
        stall: bool,
    },
    /// Answer the broker's questions about orders that were left undecided
    Check,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let Arguments { native, database, role } = Arguments::parse();
    Connection::open(&database)?.execute_batch(
        "CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY);
         CREATE TABLE IF NOT EXISTS outbox (id TEXT PRIMARY KEY, committed INTEGER NOT NULL);",
    )?;
    let client = Client::connect(native).await?;
    match role {
        Role::Order { number, stall } => order(&client, &database, number, stall).await,
        Role::Check => check(&client, database).await,
    }
}

async fn order(
    client: &Client,
    path: &Path,
    number: u32,
    stall: bool,
) -> Result<(), Box<dyn Error>> {
    let producer = client.producer(ProducerOptions::default().group("shop")).await?;
    let id = format!("order-{number}");
    let mut transaction = Transaction::new(&id);
    transaction.send(Message::new("orders", &format!("order {number} is placed")));
    producer.prepare(transaction.check_after(Duration::from_secs(3))).await?;

    // The outbox row stands or falls with the order, so it is the truth about the message.
    let mut database = Connection::open(path)?;
    let saving = database.transaction()?;
    saving.execute("INSERT INTO orders VALUES (?1)", [number])?;
    saving.execute("INSERT INTO outbox VALUES (?1, TRUE)", [&id])?;
    saving.commit()?;
    println!("{id} is saved");

    if stall {
        std::future::pending::<()>().await;
    }
    producer.commit(&id).await?;
    println!("{id} is announced");
    Ok(())
}

async fn check(client: &Client, path: PathBuf) -> Result<(), Box<dyn Error>> {
    let options = ProducerOptions::default().group("shop").checker(move |Check { id, .. }| {
        let (path, asked) = (path.clone(), id.clone());
        async move {
            let resolution = match tokio::task::spawn_blocking(move || was_saved(&path, &id)).await
            {
                Ok(Ok(true)) => Resolution::Commit,
                Ok(Ok(false)) => Resolution::Rollback,
                _ => Resolution::Unknown,
            };
            println!("{asked}: {resolution:?}");
            resolution
        }
    });
    let _producer = client.producer(options).await?;
    std::future::pending().await
}

/// A missing row is filled in first, so a producer that is only slow can no longer save its order.
fn was_saved(path: &Path, id: &str) -> rusqlite::Result<bool> {
    let database = Connection::open(path)?;
    database.execute("INSERT OR IGNORE INTO outbox VALUES (?1, FALSE)", [id])?;
    database.query_row("SELECT committed FROM outbox WHERE id = ?1", [id], |row| row.get(0))
}
