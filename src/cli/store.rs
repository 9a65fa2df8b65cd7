//! `braidmq store`: checks, prints and repairs the data folder of a stopped broker.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use braidmq_model::{Message, MessageId};
use clap::{Args, Subcommand};
use serde_json::json;

use super::{Fallible, rescue};
use crate::cluster::{belongs_to_cluster, leave_cluster};
use crate::engine::{Finding, inspect};
use crate::store::{self, Disk, FileDisk, Salvage, StoreError};

const STRANDED: &str = "stranded.jsonl";

#[derive(Subcommand)]
pub enum Command {
    /// Read all that is stored, and list what is damaged
    Check(Folder),
    /// Print each stored message as a line of JSON
    Dump(Folder),
    /// Make a damaged folder fit to start from, keeping a copy of it
    Repair(Folder),
    /// Give an administrator a new, random password
    ResetPassword(rescue::Flags),
    /// Make the folder of a cluster's node that of a single node, on which a new cluster can be founded
    ///
    /// This is for a cluster that has lost its majority for good. The folder then has all that this
    /// node had got, which may be less than was acknowledged. It can no longer rejoin the old cluster.
    Detach(Folder),
}

#[derive(Args)]
pub struct Folder {
    /// The broker's data folder
    #[arg(long, value_name = "DIR", default_value = "braidmq-data")]
    pub data_dir: PathBuf,
}

pub fn run(command: Command) -> Fallible {
    match command {
        Command::Check(folder) => require_sound(check(lock(&folder.data_dir)?)?),
        Command::Dump(folder) => dump(lock(&folder.data_dir)?),
        Command::Repair(folder) => repair(&folder.data_dir),
        Command::Detach(folder) if !belongs_to_cluster(&folder.data_dir) => {
            Err(format!("{} is not the folder of a cluster's node", folder.data_dir.display())
                .into())
        }
        Command::Detach(folder) => Ok(leave_cluster(&folder.data_dir)?),
        Command::ResetPassword(flags) => rescue::reset_password(&flags),
    }
}

/// Unlike a broker, a tool makes no folder.
pub fn lock(path: &Path) -> Fallible<Arc<dyn Disk>> {
    let is_log =
        |entry: fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"segment-");
    if !fs::read_dir(path).map_err(about(path))?.flatten().any(is_log) {
        return Err(format!("{} is not a data folder: it holds no log", path.display()).into());
    }
    Ok(Arc::new(FileDisk::open(path)?))
}

/// Like [`lock`], for a tool that writes to the log.
pub fn lock_to_change(path: &Path) -> Fallible<Arc<dyn Disk>> {
    if belongs_to_cluster(path) {
        let advice = "the other nodes mend a damaged one, or see `braidmq store detach --help`";
        return Err(format!("{} belongs to a cluster's node: {advice}", path.display()).into());
    }
    lock(path)
}

pub fn about(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}

/// Makes a folder that did not exist, beside `path` and named after it.
pub fn make_sibling(path: &Path, suffix: &str) -> Fallible<PathBuf> {
    let sibling = std::path::absolute(path)?.with_added_extension(suffix);
    DirBuilder::new().mode(0o700).create(&sibling).map_err(about(&sibling))?;
    Ok(sibling)
}

/// Prints all damage and a summary, and returns how much damage there is.
pub fn check(disk: Arc<dyn Disk>) -> Fallible<u64> {
    let (mut out, mut sound, mut faults) = (io::stdout().lock(), 0u64, 0);
    inspect(disk, |finding| -> Fallible {
        match finding {
            Finding::Message { .. } => sound += 1,
            Finding::Damage(error, lost) => {
                faults += 1;
                writeln!(out, "{}", describe(error, lost))?;
            }
        }
        Ok(())
    })?;
    writeln!(out, "sound messages: {sound}, faults: {faults}")?;
    Ok(faults)
}

pub fn require_sound(faults: u64) -> Fallible {
    if faults == 0 { Ok(()) } else { Err("some of the data is damaged".into()) }
}

fn describe(error: &StoreError, lost: Option<&str>) -> String {
    format!("{error}; lost: {}", lost.unwrap_or("nothing by that alone"))
}

fn dump(disk: Arc<dyn Disk>) -> Fallible {
    let (mut out, mut faults) = (BufWriter::new(io::stdout().lock()), 0);
    inspect(disk, |finding| match finding {
        Finding::Message { holder, id, head, body } => {
            print(&mut out, Some(holder), id, head, body)
        }
        Finding::Damage(error, lost) => {
            faults += 1;
            Ok(writeln!(io::stderr(), "{}", describe(error, lost))?)
        }
    })?;
    out.flush()?;
    require_sound(faults)
}

fn print(
    out: &mut impl Write,
    holder: Option<&str>,
    id: MessageId,
    head: Message<'_>,
    body: &[u8],
) -> Fallible {
    let subject = String::from_utf8_lossy(head.subject());
    let mut line =
        json!({ "holder": holder, "id": id.0, "time": head.time().0, "subject": subject });
    match str::from_utf8(body) {
        Ok(text) => line["body"] = text.into(),
        Err(_) => line["body_hex"] = hex::encode(body).into(),
    }
    Ok(writeln!(out, "{line}")?)
}

fn repair(path: &Path) -> Fallible {
    let (disk, mut out) = (lock_to_change(path)?, io::stdout());
    let mut needs_repair = false;
    let start = inspect(disk.clone(), |finding| {
        needs_repair |= matches!(finding, Finding::Damage(_, None));
        Ok::<_, StoreError>(())
    });
    match start {
        Err(error) if !error.is_damage() => return Err(error.into()),
        Ok(()) if !needs_repair => writeln!(out, "the broker can start from this folder as it is")?,
        _ => mend(disk.clone(), &keep_copy(path)?)?,
    }
    if check(disk)? > 0 {
        writeln!(out, "the broker passes over what is lost when it comes to it")?;
    }
    Ok(())
}

fn keep_copy(path: &Path) -> Fallible<PathBuf> {
    let copy = make_sibling(path, "before-repair")?;
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            let target = copy.join(entry.file_name());
            let copied = fs::copy(entry.path(), &target);
            copied.and_then(|_| File::open(&target)?.sync_all()).map_err(about(&target))?;
        }
    }
    copy.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())?;
    writeln!(io::stdout(), "the folder as it was is in {}", copy.display())?;
    Ok(copy)
}

fn mend(disk: Arc<dyn Disk>, copy: &Path) -> Fallible {
    let (path, mut out, mut count) = (copy.join(STRANDED), io::stdout(), 0u64);
    let mut stranded = BufWriter::new(File::create(&path).map_err(about(&path))?);
    store::repair(disk, |salvage| match salvage {
        Salvage::Mended(error, remedy) => Ok(writeln!(out, "{error}; {remedy}")?),
        Salvage::Stranded(position, bytes) => {
            count += 1;
            let message = Message::new(bytes);
            print(&mut stranded, None, MessageId(position.0), message, message.body())
        }
    })?;
    stranded.into_inner()?.sync_all()?;
    if count > 0 {
        writeln!(out, "sound messages beyond the end: {count}, saved in {}", path.display())?;
    }
    Ok(())
}
