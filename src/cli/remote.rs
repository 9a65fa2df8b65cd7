//! What the commands that are a broker's clients share.

use std::error::Error;

use braidmq_client::{Client, ClientOptions};
use clap::Args;

/// Which broker to talk to.
#[derive(Args)]
pub struct Remote {
    /// The broker's gRPC listener
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    native: String,
    /// The virtual host to work in
    #[arg(long, value_name = "NAME", default_value = "/")]
    vhost: String,
}

impl Remote {
    /// Connects, and runs `work` to its end.
    pub fn run(
        &self,
        work: impl AsyncFnOnce(Client) -> Result<(), Box<dyn Error>>,
    ) -> Result<(), Box<dyn Error>> {
        let options = ClientOptions { vhost: self.vhost.clone(), ..ClientOptions::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { work(Client::connect_with(&self.native, options).await?).await })
    }
}
