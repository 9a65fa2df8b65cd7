//! Runs the commands that work on a data folder, and finds things in its files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness;

/// Runs `braidmq`, asserts its exit code, and returns all that it printed.
#[track_caller]
pub fn braidmq(arguments: &[&str], data_dir: &Path, code: i32) -> String {
    let output =
        harness::braidmq().args(arguments).arg("--data-dir").arg(data_dir).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}

/// The holder and the body of each stored message.
pub fn dump(data_dir: &Path) -> Vec<(String, String)> {
    let pair = |line| {
        let line: Value = serde_json::from_str(line).unwrap();
        ["holder", "body"].map(|key| line[key].as_str().unwrap().to_owned()).into()
    };
    braidmq(&["store", "dump"], data_dir, 0).lines().map(pair).collect()
}

/// The files whose names start with `prefix`, in order.
pub fn files(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| name(path).starts_with(prefix)).collect();
    paths.sort();
    paths
}

pub fn name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap()
}

/// The size of all files in a folder that a broker may be changing.
pub fn size_of_folder(folder: &Path) -> u64 {
    files(folder, "").iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}

/// Writes in place, so a broker may be at work elsewhere in the file.
pub fn flip_bit(path: &Path, offset: usize) {
    let (file, mut byte) = (fs::File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset as u64).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset as u64).unwrap();
    file.sync_all().unwrap();
}

/// Damages the stored message that holds `text`, and returns its file.
pub fn spoil(folder: &Path, text: &str) -> PathBuf {
    let search = |path: PathBuf| {
        let offset = memchr::memmem::find(&fs::read(&path).unwrap(), text.as_bytes())?;
        Some((path, offset))
    };
    let (path, offset) = files(folder, "segment-").into_iter().find_map(search).unwrap();
    flip_bit(&path, offset);
    path
}

/// A body of `bytes` that starts with `number`.
pub fn padded(number: usize, bytes: usize) -> String {
    format!("{number:08}{}", ".".repeat(bytes - 8))
}
