//! The password of the administrator that a broker makes for itself.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use braidmq_model::PasswordHash;

use super::{password, random};

/// That administrator's name.
pub const FIRST_USER: &str = "admin";

/// Makes up a password, and syncs it to a file in `folder` that only its owner can read. The user
/// is to be made after this, so that no crash leaves one whose password is lost.
pub fn write_first_password(folder: &Path) -> io::Result<(PathBuf, PasswordHash)> {
    let path = folder.join("admin-password");
    // A file that is there already may have another mode, or be a link.
    match fs::remove_file(&path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    // A command line would take a leading dash for a flag.
    let text = BASE64_URL_SAFE_NO_PAD.encode(random::<24>()).replace('-', "0");
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
    writeln!(file, "{text}")?;
    file.sync_all()?;
    File::open(folder)?.sync_all()?;
    Ok((path, password::hash(text.as_bytes())))
}
