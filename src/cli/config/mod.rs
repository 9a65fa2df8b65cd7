//! The broker's options, from a file, the environment and the command line.
//!
//! An option is declared once, as a field of [`Flags`]. All else is derived from that: its key in
//! the file, its variable, the printed default, and the list in `docs/configuration.md`.

mod file;
mod layers;
mod printed;

use clap::{Arg, CommandFactory, Subcommand};

pub use self::layers::CommandLine;
use super::serve::Flags;
use super::{Fallible, print};
use crate::server;

#[derive(Subcommand)]
pub enum Command {
    /// Judge the options as `serve` would, load the files that they name, and show what is set
    Check(CommandLine),
    /// Print a configuration file with every option and its default
    Default,
}

pub fn run(command: Command) -> Fallible {
    match command {
        Command::Default => print(&printed::default_file()),
        Command::Check(command_line) => {
            let choices = command_line.choices()?;
            server::check(&layers::flags(&choices)?.into_config()?)?;
            print(&format!("{}# The configuration is valid.\n", printed::choices(&choices)))
        }
    }
}

/// One option of the broker.
#[derive(Clone)]
struct Setting {
    /// The name of its flag, and its key in the file.
    key: String,
    flag: Arg,
}

impl Setting {
    /// In the order of their declaration.
    fn all() -> Vec<Self> {
        let command = Flags::command();
        let named = command
            .get_arguments()
            .filter_map(|flag| Some(Self { key: flag.get_long()?.to_owned(), flag: flag.clone() }));
        named.collect()
    }

    fn variable(&self) -> String {
        format!("BRAIDMQ_{}", self.key.to_uppercase().replace('-', "_"))
    }

    fn is_list(&self) -> bool {
        matches!(self.flag.get_action(), clap::ArgAction::Append)
    }

    /// Whether its values are never shown. Such an option is declared with `hide_env_values`.
    fn is_secret(&self) -> bool {
        self.flag.is_hide_env_values_set()
    }

    /// What the help calls its value, such as `FILE`.
    fn value_name(&self) -> &str {
        let names = self.flag.get_value_names().unwrap_or_default();
        names.first().map_or("VALUE", |name| name.as_str())
    }
}

/// The setting whose key is most like `word`, if one is like it enough.
fn nearest<'a>(settings: &'a [Setting], word: &str) -> Option<&'a Setting> {
    let word = word.to_lowercase().replace(['_', '.', ' '], "-");
    let likeness = |setting: &Setting| {
        let has_word = word.len() > 3 && setting.key.ends_with(&format!("-{word}"));
        strsim::jaro_winkler(&word, &setting.key).max(if has_word { 0.9 } else { 0.0 })
    };
    let best = settings.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.filter(|setting| likeness(setting) > 0.8)
}
