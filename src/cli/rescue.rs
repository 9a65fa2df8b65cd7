//! `braidmq store reset-password`: a way back in for whoever can write to the data folder.

use clap::Args;

use super::store::{Folder, about, lock_to_change};
use super::{Fallible, print};
use crate::access::{FIRST_USER, write_first_password};
use crate::engine::Stopped;
use crate::server::Clock;

#[derive(Args)]
pub struct Flags {
    /// Whose password to replace
    #[arg(default_value = FIRST_USER)]
    administrator: String,
    #[command(flatten)]
    folder: Folder,
}

pub fn reset_password(Flags { administrator, folder }: &Flags) -> Fallible {
    let path = &folder.data_dir;
    let stopped = Stopped::open(lock_to_change(path)?, Clock::start().now())?;
    let known = stopped.administrators();
    if known.is_empty() {
        return Err("the broker has no users, so it needs no password".into());
    }
    if !known.contains(administrator) {
        return Err(format!("{administrator:?} is none of the administrators: {known:?}").into());
    }
    let (file, password) = write_first_password(path).map_err(about(path))?;
    stopped.set_password(administrator, password)?;
    print(&format!("the new password of `{administrator}` is in {}\n", file.display()))
}
