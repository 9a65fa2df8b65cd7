//! What the commands that are a broker's clients share.

use braidmq_client::{Client, ClientOptions, Error, ErrorKind, Login};
use clap::Args;

use super::Fallible;
use super::trust::Trust;

/// For whoever was turned away and named no user.
pub const LOGIN_HINT: &str = "give --user, and its password in BRAIDMQ_PASSWORD";

/// Which broker to talk to.
#[derive(Args)]
pub struct Remote {
    /// The broker's gRPC listener, or those of several nodes with commas between them
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    native: String,
    /// The virtual host to work in
    #[arg(long, value_name = "NAME", default_value = "/")]
    vhost: String,
    /// The user to log in as. The password, or a token, is read from BRAIDMQ_PASSWORD
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    trust: Trust,
}

impl Remote {
    /// Connects, and runs `work` to its end.
    pub fn run(&self, work: impl AsyncFnOnce(Client) -> Fallible) -> Fallible {
        let login = match &self.user {
            Some(user) => Some(Login::new(user, &password()?)),
            None => None,
        };
        let (vhost, tls) = (self.vhost.clone(), self.trust.for_sdk()?);
        let options = ClientOptions { vhost, login, tls, ..ClientOptions::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connecting = Client::connect_with(&self.native, options);
        runtime.block_on(async { work(connecting.await?).await }).map_err(|error| {
            let kind = error.downcast_ref::<Error>().map(Error::kind);
            match kind == Some(ErrorKind::Unauthenticated) && self.user.is_none() {
                true => format!("{error}; {LOGIN_HINT}").into(),
                false => error,
            }
        })
    }
}

/// The password of `--user`. Unlike an argument, the environment is not for other users to see.
pub fn password() -> Result<String, &'static str> {
    std::env::var("BRAIDMQ_PASSWORD").map_err(|_| "--user needs a password in BRAIDMQ_PASSWORD")
}
