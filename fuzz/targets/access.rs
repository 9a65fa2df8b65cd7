//! The texts that say who may do what: Mosquitto's password and ACL files, password hashes, and
//! SCRAM's first message. An error never quotes a hash, and an import gives no user more than the
//! file does.

use braidmq::access::{check_rule, password, scram};
use braidmq::cli::mosquitto;
use braidmq_model::SubjectRule;
use fastrand::Rng;

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let hash = format!("{}==", "A".repeat(86));
    match rng.u8(..5) {
        0 => format!("# users\nann:$6$c2FsdA==${hash}\r\nbob : $7$101$c2FsdA==${hash}\n"),
        1 => format!("cy:$argon2id$v=19$m=19456,t=2,p=1$c2FsdHNhbHQ${}", "A".repeat(43)),
        2 => "topic read $SYS/#\nuser ann\ntopic a/+\ntopic deny a/b c\nuser bob\ntopic write #"
            .into(),
        3 => "pattern readwrite devices/%c/%u/#\nuser\tann\n topic\tread\t+/x \n".into(),
        _ => "n,,n=a=2Cb=3D,r=nonce,x=y".into(),
    }
    .into()
}

pub fn check(input: &[u8]) {
    if let Some(first) = scram::First::parse(input) {
        assert!(input[1..].starts_with(b",,n=") && first.user.len() < input.len());
    }
    let text = String::from_utf8_lossy(input);
    check_passwords(&text);
    check_rules(&text);
}

fn check_passwords(text: &str) {
    let lines = text.lines().map(str::trim);
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    match mosquitto::users(text) {
        Ok(users) => {
            assert_eq!(users.len(), lines.count(), "a line is passed over");
            for hash in users.values() {
                match password::from_mosquitto(hash) {
                    Ok(stored) => assert_eq!(password::check(&stored), Ok(())),
                    Err(error) => assert!(hash.len() < 30 || !error.contains(hash), "{error}"),
                }
            }
        }
        Err(error) if error == "it names no user" => assert_eq!(lines.count(), 0),
        Err(error) => assert!(error.starts_with("line ") || error.contains("NUL"), "{error}"),
    }
}

/// Each line that applies to the user gives one rule, and a denial stays one.
fn check_rules(text: &str) {
    let Ok(acl) = mosquitto::acl(text) else { return };
    let users = [("ann".to_owned(), String::new())].into();
    let mut definitions = mosquitto::definitions(&users, Some(&acl), "/", &mut Vec::new());
    let rules: Vec<SubjectRule> =
        serde_json::from_value(definitions["subject_rules"][0]["rules"].take()).unwrap();
    let (mut is_hers, mut expected) = (false, [0, 0]);
    for line in text.lines().map(str::trim) {
        let (word, rest) = line.split_once([' ', '\t']).unwrap_or_default();
        let denies = ["deny ", "deny\t"].iter().any(|start| rest.trim().starts_with(start));
        match word {
            "user" => is_hers = rest.trim() == "ann",
            "topic" if !is_hers => {}
            "topic" | "pattern" => expected[usize::from(!denies)] += 1,
            _ => {}
        }
    }
    let found = [false, true].map(|allow| rules.iter().filter(|rule| rule.allow == allow).count());
    assert_eq!(found, expected);
    for rule in rules.iter().filter(|rule| check_rule(rule).is_ok()) {
        assert!(!rule.filter.is_empty() && !rule.filter.contains(['\0', '\r', '\n']), "{rule:?}");
    }
}
