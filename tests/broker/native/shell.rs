//! `braidmq publish` and `braidmq consume`.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use super::rig::Rig;
use crate::harness::{Broker, braidmq, outcome, wait_until};

/// Runs `braidmq` with short input and output. Returns what it printed, or else its complaint.
fn run(broker: &Broker, arguments: &[&str], input: &[u8]) -> Result<String, String> {
    let mut command = braidmq();
    command.args(arguments).args(["--native", &broker.native.to_string()]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    wait_until("the command ends", || child.try_wait().unwrap().is_some());
    outcome(child.wait_with_output().unwrap())
}

#[tokio::test]
async fn lines_and_arguments_come_back_as_lines_and_leave_no_group_behind() {
    let rig = Rig::start().await;
    run(&rig.broker, &["publish", "orders"], b"one\n\nthree").unwrap();
    run(&rig.broker, &["publish", "orders", "four", "five"], b"").unwrap();
    let printed = run(&rig.broker, &["consume", "orders", "-n", "5"], b"");
    assert_eq!(printed.unwrap(), "one\n\nthree\nfour\nfive\n");
    let printed = run(&rig.broker, &["consume", "orders", "--start", "4", "-n", "1"], b"");
    assert_eq!(printed.unwrap(), "five\n");
    let printed =
        run(&rig.broker, &["consume", "orders", "--start", "last", "--idle", "50ms"], b"");
    assert_eq!(printed.unwrap(), "");
    assert_eq!(rig.admin.groups("orders").await, Ok(vec![]));
}

#[test]
fn a_named_group_goes_on_where_it_stopped() {
    let broker = Broker::start();
    run(&broker, &["publish", "orders", "1", "2", "3", "4"], b"").unwrap();
    for expected in ["1\n2\n", "3\n4\n"] {
        let printed = run(&broker, &["consume", "orders", "--group", "g", "-n", "2"], b"");
        assert_eq!(printed.unwrap(), expected);
    }
}

#[test]
fn json_shows_the_fields_of_what_a_filter_selects() {
    let broker = Broker::start();
    let flags = ["--key", "k", "--tag", "paid", "-p", "price=12", "--delay", "20ms"];
    run(&broker, &["publish", "orders", "cheap", "-p", "price=2"], b"").unwrap();
    run(&broker, &[&["publish", "orders"], &flags[..]].concat(), b"\xff\x00\n").unwrap();
    let printed =
        run(&broker, &["consume", "orders", "--filter", "price > 9", "--json", "-n1"], b"");
    let message: serde_json::Value = serde_json::from_str(&printed.unwrap()).unwrap();
    let shown = ["key", "subject", "properties", "body"].map(|field| &message[field]);
    assert_eq!(json!(shown), json!(["k", "orders/paid", { "price": "12" }, { "hex": "ff00" }]));
}

#[test]
fn a_failure_is_one_line_that_names_the_cause() {
    let broker = Broker::start();
    let failures: [(&[&str], &str); 3] = [
        (&["consume", "orders", "--filter", "a = NULL"], "position 5"),
        (&["publish", "orders", "x", "--subject", "$SYS/x"], "$SYS"),
        (&["publish", "orders", "--file", "no-such-file"], "no-such-file"),
    ];
    for (arguments, words) in failures {
        let complaint = run(&broker, arguments, b"").unwrap_err();
        assert!(complaint.contains(words) && complaint.lines().count() == 1, "{complaint}");
    }
}

#[test]
fn a_command_that_lacks_a_login_is_told_how_to_give_one() {
    let broker = Broker::start_with(&["--proxy-protocol", "mqtt"]);
    for arguments in [&["publish", "orders", "x"][..], &["consume", "orders"]] {
        let complaint = run(&broker, arguments, b"").unwrap_err();
        assert!(complaint.contains("needs a login; give --user"), "{complaint}");
    }
}
