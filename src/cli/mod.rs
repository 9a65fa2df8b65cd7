//! The command line.

mod admin;
mod backup;
pub mod bench;
mod config;
mod consume;
mod demo;
mod listeners;
mod log;
mod publish;
mod remote;
mod rescue;
mod serve;
mod store;
mod trust;
pub mod units;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

pub use self::admin::mosquitto;

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

/// A message broker for MQTT, AMQP and gRPC clients on one synced commit log.
#[derive(Parser)]
#[command(name = "braidmq", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(config::CommandLine),
    /// Check the broker's options, or print their defaults
    #[command(subcommand)]
    Config(config::Command),
    /// Run a throwaway broker with simulated clients, to look at in the web console
    Demo(demo::Flags),
    /// Send messages to a topic
    Publish(publish::Flags),
    /// Print the messages of a topic
    Consume(consume::Flags),
    /// Check, print or repair the data folder of a stopped broker, or reset a password in it
    #[command(subcommand)]
    Store(store::Command),
    /// Copy a data folder, also while its broker runs
    Backup(backup::Flags),
    /// Make a data folder from a backup
    Restore(backup::Flags),
    /// Measure the rate, latency and loss of this broker or another
    Bench(bench::Plan),
    #[command(flatten)]
    Admin(admin::Command),
    /// Print the script by which a shell completes these commands
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process was given. A failure is one line on standard error.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(command_line) => serve::run(&command_line),
        Command::Config(command) => config::run(command),
        Command::Demo(flags) => demo::run(flags),
        Command::Publish(flags) => publish::run(flags),
        Command::Consume(flags) => consume::run(flags),
        Command::Store(command) => store::run(command),
        Command::Backup(flags) => backup::back_up(flags),
        Command::Restore(flags) => backup::restore(flags),
        Command::Bench(plan) => bench::run(plan).map_err(|error| error as _),
        Command::Admin(command) => admin::run(command),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "braidmq", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Writes to standard output. A reader that has left, such as `head`, is no failure.
fn print(text: &str) -> Fallible {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("standard output: {error}").into())
        }
        _ => Ok(()),
    }
}
