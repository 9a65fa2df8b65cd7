//! `braidmq users`, `access-keys`, `vhosts`, `permissions` and `subject-rules`.

use std::io::{self, BufRead, Read};

use braidmq_model::limits::CREDENTIALS_BYTES;
use clap::Subcommand;
use serde_json::{Value, json};

use super::order::{Order, Search, given, milliseconds};
use super::{Fallible, Verb};

#[derive(Subcommand)]
pub enum Users {
    /// List users
    List(Search),
    /// Make a user, or change what is given. The first must be an administrator with a password
    Set {
        name: String,
        /// Of administrator, monitoring, policymaker and management; '' for none
        #[arg(long, value_name = "TAG,...")]
        tags: Option<String>,
        /// Take its password from the first line of standard input
        #[arg(long)]
        password_stdin: bool,
        /// Hash that password so that it also works by SCRAM-SHA-256
        #[arg(long, requires = "password_stdin")]
        scram: bool,
        /// Let it log in only by token or certificate
        #[arg(long, conflicts_with = "password_stdin")]
        no_password: bool,
    },
    /// Delete a user with its connections and sessions
    Delete { name: String },
}

pub fn read_password() -> Fallible<String> {
    let line = io::stdin().lock().take(CREDENTIALS_BYTES as u64 + 1).lines().next().transpose();
    let line = line.map_err(|error| format!("standard input: {error}"))?.unwrap_or_default();
    let line = line.trim_start_matches('\u{feff}').to_owned();
    if !(1..=CREDENTIALS_BYTES).contains(&line.len()) {
        return Err(format!("standard input: a password has 1 to {CREDENTIALS_BYTES} bytes").into());
    }
    Ok(line)
}

impl Verb for Users {
    fn order(self, _: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(search) => search.of(Order::list(["users"], "name tags has_password")),
            Self::Set { name, tags, password_stdin, scram, no_password } => {
                let password = password_stdin.then(read_password).transpose()?;
                let password = password.or(no_password.then(String::new));
                let body = given([
                    ("tags", tags.map(Value::from)),
                    ("password", password.map(Value::from)),
                    ("hashing_algorithm", scram.then(|| "scram-sha-256".into())),
                ]);
                Order::put(["users", &name], body)
            }
            Self::Delete { name } => Order::delete(["users", &name]),
        })
    }
}

#[derive(Subcommand)]
pub enum AccessKeys {
    /// List access keys, without their secrets
    List(Search),
    /// Make an access key for a user, and print its secret, which is never shown again
    Add {
        name: String,
        /// How far the time that a client signs may be from the broker's [default: 15m]
        #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
        clock_skew: Option<Value>,
    },
    /// Delete an access key, and end its calls
    Delete { id: String },
}

impl Verb for AccessKeys {
    fn order(self, _: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(search) => search.of(Order::list(["access-keys"], "user id clock_skew_ms")),
            Self::Add { name, clock_skew } => {
                let body = given([("user", Some(name.into())), ("clock_skew_ms", clock_skew)]);
                Order::post(["access-keys"], body)
            }
            Self::Delete { id } => Order::delete(["access-keys", &id]),
        })
    }
}

#[derive(Subcommand)]
pub enum Vhosts {
    /// List virtual hosts
    List(Search),
    /// Make a virtual host, in which you may then do anything
    Add { name: String },
    /// Delete a virtual host with all that is in it
    Delete { name: String },
}

impl Verb for Vhosts {
    fn order(self, _: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(search) => search.of(Order::list(["vhosts"], "name")),
            Self::Add { name } => Order::put(["vhosts", &name], json!({})),
            Self::Delete { name } => Order::delete(["vhosts", &name]),
        })
    }
}

#[derive(Subcommand)]
pub enum Permissions {
    /// List permissions
    List(Search),
    /// Let a user in, with regular expressions over the names of exchanges, queues and topics
    Set {
        name: String,
        /// What it may make, change and delete; '.*' for all and '' for nothing
        configure: String,
        /// What it may send messages to
        write: String,
        /// What it may take messages from
        read: String,
    },
    /// Shut a user out
    Clear { name: String },
}

impl Verb for Permissions {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(search) => search
                .of(Order::list(["vhosts", vhost, "permissions"], "user configure write read")),
            Self::Set { name, configure, write, read } => {
                let body = json!({ "configure": configure, "write": write, "read": read });
                Order::put(["permissions", vhost, &name], body)
            }
            Self::Clear { name } => Order::delete(["permissions", vhost, &name]),
        })
    }
}

#[derive(Subcommand)]
pub enum SubjectRules {
    /// List subject rules
    List(Search),
    /// Limit a user to the subjects that these MQTT filters allow
    Set {
        name: String,
        /// Subjects that it may subscribe to
        #[arg(long, value_name = "FILTER")]
        read: Vec<String>,
        /// Subjects that it may publish to
        #[arg(long, value_name = "FILTER")]
        write: Vec<String>,
        /// Subjects that it may not use, whatever else allows them
        #[arg(long, value_name = "FILTER")]
        deny: Vec<String>,
    },
    /// Leave the subjects to the user's permissions on amq.topic
    Clear { name: String },
}

/// A subject rule, as the API takes it.
pub fn rule([allow, read, write]: [bool; 3], filter: &str) -> Value {
    json!({ "allow": allow, "read": read, "write": write, "filter": filter })
}

impl Verb for SubjectRules {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(search) => {
                search.of(Order::list(["vhosts", vhost, "subject-rules"], "user rules"))
            }
            Self::Set { name, read, write, deny } => {
                let kinds = [
                    (read, [true, true, false]),
                    (write, [true, false, true]),
                    (deny, [false, true, true]),
                ];
                let rules = kinds
                    .iter()
                    .flat_map(|(filters, kind)| filters.iter().map(|it| rule(*kind, it)));
                Order::put(
                    ["subject-rules", vhost, &name],
                    json!({ "rules": Value::from_iter(rules) }),
                )
            }
            Self::Clear { name } => Order::delete(["subject-rules", vhost, &name]),
        })
    }
}
