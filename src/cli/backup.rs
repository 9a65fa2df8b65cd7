//! `braidmq backup` and `braidmq restore`. A backup is a data folder, so both are one checked copy.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;

use super::Fallible;
use super::store::{Folder, about, check, make_sibling, require_sound};
use crate::store::{FileDisk, copy_folder};

#[derive(Args)]
pub struct Flags {
    /// The folder of the backup
    backup: PathBuf,
    #[command(flatten)]
    broker: Folder,
}

pub fn back_up(flags: Flags) -> Fallible {
    transfer(&flags.broker.data_dir, &flags.backup)
}

pub fn restore(flags: Flags) -> Fallible {
    transfer(&flags.backup, &flags.broker.data_dir)
}

/// The copy gets its name only when it is whole and synced, and a broker could start from it.
fn transfer(from: &Path, to: &Path) -> Fallible {
    let source = Arc::new(FileDisk::observe(from)?);
    match fs::symlink_metadata(to) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        _ if fs::read_dir(to).map_err(about(to))?.next().is_none() => {}
        _ => return Err(format!("{} is not empty", to.display()).into()),
    }
    let partial = make_sibling(to, "partial")?;
    let fill = || -> Fallible<u64> {
        let target = Arc::new(FileDisk::open(&partial)?);
        copy_folder(source, target.clone())?;
        let faults = check(target)?;
        fs::rename(&partial, to).map_err(about(to))?;
        Ok(faults)
    };
    // The first error is the one to tell of.
    let faults = fill().inspect_err(|_| _ = fs::remove_dir_all(&partial))?;
    File::open(partial.parent().unwrap_or(to))?.sync_all()?;
    require_sound(faults)
}
