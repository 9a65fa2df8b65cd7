//! Keeps `docs/mqtt-statements.md` true: it is made from the lists beside this file and from the
//! tags on tests, which are doc comments such as `/// MQTT 5: 3.1.2-4, 3.1.4-4`.
//!
//! A line of a list is `NUMBER | SUMMARY`, followed by `| EXCUSE` if no test can pin it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const PAGE: &str = "docs/mqtt-statements.md";
const TEST_FOLDERS: [&str; 2] = ["tests", "protocols/mqtt/tests"];
const VERSIONS: [(&str, &str); 2] =
    [("MQTT 5", include_str!("mqtt-5.txt")), ("MQTT 3.1.1", include_str!("mqtt-3.1.1.txt"))];
const EXCUSES: [(&str, &str); 2] =
    [("client", "Binds clients only"), ("lacking", "Binds only servers that lack the feature")];

/// Links to tests, by the version and number of the statement that they pin.
type Tags = BTreeMap<(&'static str, String), Vec<String>>;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read_folder(folder: &str, tags: &mut Tags) {
    let entries = fs::read_dir(root().join(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    for path in names.iter().map(|name| format!("{folder}/{name}")) {
        if root().join(&path).is_dir() {
            read_folder(&path, tags);
        } else if path.ends_with(".rs") {
            read_source(&path, &fs::read_to_string(root().join(&path)).unwrap(), tags);
        }
    }
}

fn read_source(path: &str, source: &str, tags: &mut Tags) {
    let (mut pending, mut is_test) = (Vec::new(), false);
    for line in source.lines() {
        if let Some((version, numbers)) = tag(line) {
            pending.extend(numbers.split(", ").map(|number| (version, number.to_owned())));
        } else if line.starts_with("#[") {
            is_test |= line.ends_with("test]");
        } else if !line.starts_with("///") {
            for key in pending.drain(..) {
                let name = function_name(line).filter(|_| is_test);
                let name = name.unwrap_or_else(|| panic!("{path}: the tag {key:?} is on no test"));
                tags.entry(key).or_default().push(format!("[`{name}`](../{path})"));
            }
            is_test = false;
        }
    }
}

fn tag(line: &str) -> Option<(&'static str, &str)> {
    let (start, numbers) = line.strip_prefix("/// ")?.split_once(": ")?;
    VERSIONS.iter().find(|(version, _)| *version == start).map(|&(version, _)| (version, numbers))
}

fn function_name(line: &str) -> Option<&str> {
    Some(line.split_once("fn ")?.1.split_once('(')?.0)
}

/// The tables, or all that is wrong with the lists and the tags.
fn tables(versions: &[(&'static str, &str)], mut tags: Tags) -> Result<String, Vec<String>> {
    let (mut text, mut faults) = (String::new(), Vec::new());
    for &(version, list) in versions {
        let (mut rows, mut tested) = (String::new(), 0);
        for line in list.lines() {
            let mut fields = line.split(" | ");
            let (number, summary) = (fields.next().unwrap(), fields.next().expect("a summary"));
            let excuse = fields.next().map(|key| {
                EXCUSES.iter().find(|excuse| excuse.0 == key).expect("a known excuse").1
            });
            let proof = match (tags.remove(&(version, number.to_owned())), excuse) {
                (Some(tests), None) => {
                    tested += 1;
                    tests.join("<br>")
                }
                (None, Some(excuse)) => excuse.to_owned(),
                (_, excuse) => {
                    let has = excuse.map_or("neither a test nor", |_| "both a test and");
                    faults.push(format!("{version}: {number} has {has} an excuse"));
                    continue;
                }
            };
            rows += &format!("| {number} | {summary} | {proof} |\n");
        }
        let all = list.lines().count();
        text += &format!("\n## {version}\n\nOf its {all} statements, {tested} have tests.\n\n");
        text += &format!("| Statement | In short | Tests |\n|---|---|---|\n{rows}");
    }
    faults.extend(tags.keys().map(|(version, number)| format!("{version}: {number} is unknown")));
    if faults.is_empty() { Ok(text) } else { Err(faults) }
}

#[test]
fn every_statement_has_a_test_or_an_excuse_and_the_page_says_so() {
    let mut tags = Tags::new();
    TEST_FOLDERS.into_iter().for_each(|folder| read_folder(folder, &mut tags));
    let tables = tables(&VERSIONS, tags).unwrap_or_else(|faults| panic!("{}", faults.join("\n")));
    let (path, page) = (root().join(PAGE), format!("{}{tables}", include_str!("head.md")));
    if std::env::var_os("WRITE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).is_ok_and(|found| found == page),
        "{PAGE} is stale; run `WRITE_DOCS=1 cargo test -p braidmq-mqtt --test statements`"
    );
}

#[test]
fn an_untested_statement_a_needless_excuse_and_an_unknown_number_are_each_named() {
    let mut tags = Tags::new();
    read_source("a.rs", "/// MQTT 5: 1-1, 1-3, 1-9\n#[test]\nfn pins() {}\n", &mut tags);
    let list = "1-1 | Tested\n1-2 | Untested\n1-3 | Tested | client\n1-4 | Excused | client\n";
    let expected = [
        "MQTT 5: 1-2 has neither a test nor an excuse",
        "MQTT 5: 1-3 has both a test and an excuse",
        "MQTT 5: 1-9 is unknown",
    ];
    assert_eq!(tables(&[("MQTT 5", list)], tags).unwrap_err(), expected);
}
