//! The file, the environment and the command line; `braidmq config`; the log's formats.
//!
//! `WRITE_DOCS=1 cargo test --test broker serve::config` rewrites the manual's list of options.

use crate::harness::mqtt::*;
use crate::harness::{Broker, braidmq, outcome};

fn config(arguments: &[&str], variables: &[(&str, &str)]) -> Result<String, String> {
    outcome(
        braidmq().arg("config").args(arguments).envs(variables.iter().copied()).output().unwrap(),
    )
}

fn check(file: &str, flags: &[&str], variables: &[(&str, &str)]) -> Result<String, String> {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file).unwrap();
    let path = path.path().to_str().unwrap();
    let hide = |text: String| text.replace(path, "FILE");
    config(&[&["check", "--config", path], flags].concat(), variables).map(hide).map_err(hide)
}

#[test]
fn the_manual_holds_the_printed_default() {
    const START: &str = "$ braidmq config default\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
    let manual = std::fs::read_to_string(path).unwrap();
    let (head, _) = manual.split_once(START).unwrap();
    let wanted = format!("{head}{START}{}```\n", config(&["default"], &[]).unwrap());
    if std::env::var_os("WRITE_DOCS").is_some() {
        std::fs::write(path, wanted).unwrap();
    } else {
        assert!(manual == wanted, "run this test with WRITE_DOCS=1");
    }
}

#[test]
fn the_printed_default_is_valid_with_or_without_its_comment_signs() {
    let printed = config(&["default"], &[]).unwrap();
    assert_eq!(check(&printed, &[], &[]).unwrap(), "# The configuration is valid.\n");
    let lines = printed.lines().filter_map(|line| line.strip_prefix("# "));
    let lines: Vec<_> = lines.filter(|line| !line.ends_with('>')).collect();
    let shown = check(&lines.join("\n"), &[], &[]).unwrap();
    assert!(lines.len() > 10 && lines.iter().all(|line| shown.contains(line)), "{shown}");
}

#[test]
fn a_flag_overrides_a_variable_and_that_the_file() {
    let file = "cores = 1\nlog-level = 'warn'\nproxy-protocol = ['mqtt']\ndurability = 'async'";
    let variables =
        [("BRAIDMQ_CORES", "2"), ("BRAIDMQ_LOG_LEVEL", "debug"), ("BRAIDMQ_DURABILITY", "")];
    assert_eq!(
        check(file, &["--cores", "3", "--proxy-protocol", "amqp"], &variables).unwrap(),
        "durability = \"async\"  # FILE, line 4\n\
         proxy-protocol = [\"amqp\"]  # the command line\n\
         cores = 3  # the command line\n\
         log-level = \"debug\"  # BRAIDMQ_LOG_LEVEL\n\
         # The configuration is valid.\n"
    );
}

#[test]
fn a_broker_takes_a_duration_from_its_variable() {
    let broker = Broker::launch(&[], |mut command| {
        command.env("BRAIDMQ_MAX_KEEP_ALIVE", "0.5 min").env("BRAIDMQ_PORT", "tcp://10.0.0.1:1");
        command
    });
    assert_eq!(Client::connect(&broker, "c").connack.properties.server_keep_alive, Some(30));
}

#[test]
fn a_fault_is_named_with_its_place_and_its_remedy() {
    for (file, words) in [
        ("\ndata_dir = 'x'", "line 2: `data_dir` is not a setting; did you mean `data-dir`?"),
        ("keep-alive = 1", "did you mean `max-keep-alive`?"),
        ("zebra = 1", "`braidmq config default` lists"),
        ("[log]\nlevel = 'warn'", "did you mean `log-level`?"),
        ("cores = [1, 2]", "one value"),
        ("max-keep-alive = '1d'", "line 1: `max-keep-alive` cannot be \"1d\": expected whole"),
        ("log-format = 'xml'", "expected one of text, json"),
        ("data-dir = '~/data'", "not expanded"),
        ("jwt-issuer = 'me'", "line 1: `jwt-issuer` needs"),
        ("jwt-keys = '/nowhere/keys'", "/nowhere/keys"),
        ("amqp = '0.0.0.0:1883'", "mqtt and amqp both have port 1883"),
        ("amqp = '[::]:1883'", "mqtt and amqp both have port 1883"),
    ] {
        let error = check(file, &[], &[]).unwrap_err();
        assert!(error.contains(words) && error.lines().count() == 1, "{error}");
    }
    let error = check("", &[], &[("BRAIDMQ_CORES", "many")]).unwrap_err();
    assert!(error.contains("BRAIDMQ_CORES: `cores` cannot be \"many\""), "{error}");
    let error = check("", &[], &[("BRAIDMQ_DATADIR", "x")]).unwrap_err();
    assert!(error.contains("did you mean BRAIDMQ_DATA_DIR?"), "{error}");
}

#[test]
fn what_a_flag_needs_may_be_in_the_file() {
    let secret = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secret, "s".repeat(32)).unwrap();
    let file = format!("jwt-secret-file = '{}'", secret.path().display());
    assert!(!check(&file, &["--jwt-issuer", "me"], &[]).unwrap().contains("ssssssss"));
}

#[test]
fn a_fault_never_quotes_a_line_that_may_hold_a_secret() {
    for file in ["password = 'hunter2'", "password = hunter2", "password = 'hunter2"] {
        assert!(!check(file, &[], &[]).unwrap_err().contains("hunter2"));
    }
}

#[test]
fn a_users_text_stays_text_in_the_log_and_a_password_stays_out() {
    let user = "eve\nERROR \"forged\" \u{202e}";
    for format in ["text", "json"] {
        let flags = ["--log-format", format, "--log-level", "debug", "--proxy-protocol", "amqp"];
        let mut broker = Broker::start_with(&flags);
        let mut status = braidmq();
        status.args(["status", "--http", &broker.http.to_string(), "--user"]);
        status.arg(user).env("BRAIDMQ_PASSWORD", "hunter2");
        assert!(!status.output().unwrap().status.success());
        broker.stop();
        broker.wait_for_log("stopping");
        let log = broker.log();
        let line = log.lines().find(|line| line.contains("refused a login")).unwrap();
        assert!(line.contains("forged") && !log.contains("hunter2") && !log.contains('\u{202e}'));
        if format == "json" {
            let event: serde_json::Value = serde_json::from_str(line).unwrap();
            assert_eq!(event["user"], user);
            assert_eq!(event["level"], "INFO");
        }
    }
}
