//! `braidmq bridges`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::access::read_password;
use super::order::{Order, Search, pair};
use super::{Fallible, Verb};

#[derive(Subcommand)]
pub enum Bridges {
    /// List bridges with their state, lag and last error
    List(Search),
    /// Show one bridge
    Show { bridge: String },
    /// Make a bridge, or replace all of its definition. A password that is left out stays
    Set(Box<Set>),
    /// Disconnect a bridge. Its messages wait
    Pause { bridge: String },
    /// Let a paused bridge go on
    Resume { bridge: String },
    /// Delete a bridge. A queue of its own stays if it holds messages
    Delete { bridge: String },
}

#[derive(Args)]
pub struct Set {
    bridge: String,
    /// Other fields, such as in.queue=jobs or window=100. A value that is not JSON is text
    #[arg(value_name = "KEY=VALUE", value_parser = pair)]
    fields: Vec<(String, Value)>,
    /// amqp[s]://USER@HOST:PORT/VHOST or mqtt[s]://USER@HOST:PORT. Repeat it for a standby
    #[arg(long, value_name = "URL", required = true)]
    remote: Vec<String>,
    /// Subjects to send to the other broker
    #[arg(long, value_name = "FILTER")]
    out: Vec<String>,
    /// Subjects to fetch from it
    #[arg(long = "in", value_name = "FILTER")]
    inward: Vec<String>,
    /// Take the password for the other broker from the first line of standard input
    #[arg(long)]
    password_stdin: bool,
    /// The authorities to trust there, in PEM [default: those of the broker's system]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate to show there, in PEM
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl Set {
    fn order(self, vhost: &str) -> Fallible<Order> {
        let mut fields = self.fields;
        for (key, filters) in [("out.subjects", self.out), ("in.subjects", self.inward)] {
            fields.extend((!filters.is_empty()).then(|| (key.into(), filters.into())));
        }
        for (key, path) in [("tls.ca", self.ca), ("tls.cert", self.cert), ("tls.key", self.key)] {
            let Some(path) = path else { continue };
            let text = std::fs::read_to_string(&path);
            let text = text.map_err(|error| format!("{}: {error}", path.display()))?;
            fields.push((key.into(), text.into()));
        }
        if self.password_stdin {
            fields.push(("password".into(), read_password()?.into()));
        }
        let mut body = json!({ "remote": self.remote });
        for (key, value) in fields {
            let place = key.split('.').try_fold(&mut body, |outer, name| {
                (outer.is_object() || outer.is_null()).then(|| &mut outer[name])
            });
            *place.filter(|it| it.is_null()).ok_or_else(|| format!("{key} is given twice"))? =
                value;
        }
        Ok(Order::put(["bridges", vhost, &self.bridge], body))
    }
}

impl Verb for Bridges {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(search) => {
                let columns = "name state=status.state remote out_lag=status.out.lag \
                               in_lag=status.in.lag last_error=status.last_error.text";
                search.of(Order::list(["bridges", vhost], columns))
            }
            Self::Show { bridge } => Order::show(["bridges", vhost, &bridge]),
            Self::Set(set) => set.order(vhost)?,
            Self::Pause { bridge } => Order::post(["bridges", vhost, &bridge, "pause"], json!({})),
            Self::Resume { bridge } => {
                Order::post(["bridges", vhost, &bridge, "resume"], json!({}))
            }
            Self::Delete { bridge } => Order::delete(["bridges", vhost, &bridge]),
        })
    }
}
