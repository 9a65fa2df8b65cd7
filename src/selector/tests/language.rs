//! What SQLite cannot vouch for: conversions, our own operators, tags, refusals and limits.

use braidmq_model::{Filter, Key, Kind, Message, Property, RefusalKind, Value};

use super::{head, sql, truth};
use crate::selector::{DEPTH, LENGTH_BYTES, NODES, PATTERN_BYTES, Selector, key_hash, tag_hash};

fn check(expected: Option<bool>, conditions: &[&str]) {
    let text = |name: &'static str, text: &'static str| Property::header(name, Value::text(text));
    let head = head(&[
        text("region", "eu-west"),
        text("region", "ignored"),
        text("temp", "31.5"),
        text("used", "10"),
        text("quota", "9"),
        text("on", "True"),
        text("word", "inf"),
        text("x-it's \"so\"", "it's"),
        text("TAGS", "mine"),
        Property::header("count", Value::new(Kind::U8, &[200])),
        Property::header("price", Value::new(Kind::Decimal, &[2, 0, 0, 0, 150])),
        Property::header("urgent", Value::new(Kind::Bool, &[1])),
        Property::header("nan", Value::new(Kind::F64, &f64::NAN.to_be_bytes())),
        Property::header("raw", Value::new(Kind::Binary, b"a\xffb")),
        Property::header("void", Value::new(Kind::Void, &[])),
        Property::header("list", Value::new(Kind::Array, &[])),
        Property::new(Key::Tag, Value::text("paid")),
        Property::new(Key::MessageKey, Value::text("order-7")),
    ]);
    for condition in conditions {
        assert_eq!(truth(condition, &head), expected, "{condition}");
    }
}

fn refusal(filter: Filter) -> String {
    let refusal = Selector::compile(&filter).expect_err("it is refused");
    assert_eq!(refusal.kind, RefusalKind::Invalid);
    refusal.text
}

fn tagged(tag: Option<&str>) -> (Vec<u8>, u16) {
    let property = tag.map(|tag| Property::new(Key::Tag, Value::text(tag)));
    (head(property.as_slice()), tag.map_or(0, |tag| tag_hash(tag.as_bytes())))
}

#[test]
fn text_stands_for_the_number_or_boolean_that_it_spells() {
    check(Some(true), &["temp > 31", "temp * 2 = 63", "used = 10.0", "used IN (-1, 10L)"]);
    check(Some(true), &["count = '200'", "price = 1.5", "on", "on = urgent", "urgent = TRUE"]);
    check(Some(false), &["used = '10.0'", "used > '9'", "temp = 0.0", "NOT used = 10"]);
}

#[test]
fn two_properties_are_ordered_as_numbers_if_both_spell_one() {
    check(Some(true), &["used > quota", "used BETWEEN quota AND temp", "region > used"]);
}

#[test]
fn what_cannot_be_compared_is_unknown_and_spoils_nothing_else() {
    check(None, &["region > 1", "word > 1", "nan = nan", "list = 1", "urgent = 1", "region"]);
    check(None, &["count / 0 = 1", "count % 0 = 1", "1e308 * count > 0", "count LIKE '2%'"]);
    check(None, &["absent CONTAINS ''", "absent NOT ENDSWITH 'a'", "void = void"]);
    check(Some(true), &["region > 1 OR urgent", "void IS NULL", "list IS NOT NULL"]);
}

#[test]
fn text_operators_respect_case_and_take_no_wildcards() {
    check(Some(true), &["region contains 'u-w'", "region StartsWith 'eu'", "raw ENDSWITH 'b'"]);
    check(Some(true), &["region CONTAINS ''", "region NOT CONTAINS '%'", "raw LIKE 'a_b'"]);
    check(Some(false), &["region STARTSWITH 'EU'", "region NOT ENDSWITH 'west'"]);
}

#[test]
fn names_reach_the_tag_the_key_the_subject_and_any_property() {
    check(Some(true), &["TAGS = 'paid'", "KEYS = 'order-7'", "SUBJECT LIKE 'plant/%/temp'"]);
    check(Some(true), &[r#""TAGS" = 'mine'"#, r#""x-it's ""so""" = 'it''s'"#, "tags IS NULL"]);
    check(Some(true), &["/* the first */ region -- counts\n = 'eu-west'", "contains IS NULL"]);
}

#[test]
fn a_refusal_gives_the_position_in_characters_and_the_cause() {
    for (condition, position, cause) in [
        ("", 1, "expected a name or a value, found the end"),
        ("größe > AND", 9, "expected a name or a value, found \"AND\""),
        ("a = 1 b", 7, "expected an operator or the end"),
        ("1 < a < 3", 7, "expected an operator or the end"),
        ("(a = 1", 7, "expected an operator or `)`"),
        ("a = 'x", 5, "this quote is never closed"),
        ("a /* b", 3, "this comment is never closed"),
        ("a = 1 && b", 7, "'&' has no meaning"),
        ("a = \u{1b}", 5, "'\\u{1b}' has no meaning"),
        ("a = 0x1f", 5, "this is not a finite decimal number"),
        ("a = 1e999", 5, "this is not a finite decimal number"),
        ("a = null", 5, "nothing equals NULL"),
        ("a AND b + 1", 7, "expected a condition, found a number"),
        ("a + 'b' = 1", 5, "expected a number, found text"),
        ("a + 1 = 'b'", 9, "expected a number, found text"),
        ("a NOT = 1", 7, "expected BETWEEN, IN"),
        ("a IS 1", 6, "expected NULL"),
        ("a BETWEEN 1 OR 2", 13, "expected AND"),
        ("a IN (1, b)", 10, "the list of an IN holds only literals"),
        ("a LIKE b", 8, "expected text in single quotes"),
        ("a LIKE 'b' ESCAPE '!!'", 19, "expected exactly one character"),
        ("a LIKE 'b!' ESCAPE '!'", 8, "the pattern ends with its escape character"),
    ] {
        let text = refusal(Filter::Sql(condition.into()));
        let expected = format!("invalid filter at position {position}: {cause}");
        assert!(text.starts_with(&expected), "{condition}: {text}");
    }
    for (tags, position) in [("a ||", 5), ("a || || b", 6), ("a | b", 3), ("a || *", 6)] {
        let text = refusal(Filter::Tags(tags.into()));
        assert!(text.contains(&format!("position {position}:")), "{tags}: {text}");
    }
}

#[test]
fn each_limit_admits_its_value_and_refuses_the_next() {
    let head = head(&[Property::header("a", Value::text("1"))]);
    let check_limit = |limit: usize, build: &dyn Fn(usize) -> String| {
        assert!(sql(&build(limit)).matches(Message::new(&head)), "{}", build(limit));
        assert!(refusal(Filter::Sql(build(limit + 1))).contains("at most"));
    };
    check_limit(LENGTH_BYTES, &|bytes| format!("a <> '{}'", "x".repeat(bytes - 7)));
    check_limit(DEPTH, &|depth| format!("{}a = 1{}", "(".repeat(depth), ")".repeat(depth)));
    check_limit(DEPTH, &|depth| format!("{}a = 1", "NOT ".repeat(depth)));
    check_limit(DEPTH, &|depth| format!("{}a = 1", "- ".repeat(depth)));
    check_limit(NODES / 2 - 2, &|sums| format!("-a{} > 0", "+a".repeat(sums)));
    check_limit(PATTERN_BYTES, &|bytes| format!("a NOT LIKE '{}'", "%_".repeat(bytes)));
    assert!(sql(&format!("a IN ({}1)", "0,".repeat(2 * NODES))).matches(Message::new(&head)));
}

#[test]
fn like_does_not_backtrack() {
    let head = head(&[Property::header("a", Value::text(&"a".repeat(100_000)))]);
    let pattern = "%a".repeat(PATTERN_BYTES - 1);
    assert_eq!(truth(&format!("a LIKE '{pattern}%b'"), &head), Some(false));
    assert_eq!(truth(&format!("a LIKE '{pattern}%a'"), &head), Some(true));
}

#[test]
fn a_tag_filter_selects_exactly_its_tags() {
    let selected = |filter: &str| {
        let selector = Selector::compile(&Filter::Tags(filter.into())).unwrap();
        [Some("a"), Some("b c"), Some("A"), None].map(|tag| {
            let (head, hash) = tagged(tag);
            let matches = selector.matches(Message::new(&head));
            assert_eq!(selector.rejects_tag(hash), !matches);
            matches
        })
    };
    assert_eq!(selected(" a||b c "), [true, true, false, false]);
    assert_eq!(selected("*"), [true; 4]);
    assert_eq!(selected(""), [true; 4]);
}

#[test]
fn a_colliding_tag_passes_the_hash_but_does_not_match() {
    let twin =
        (0..).map(|n| format!("t{n}")).find(|tag| tag_hash(tag.as_bytes()) == tag_hash(b"a"));
    let (head, hash) = tagged(twin.as_deref());
    let selector = sql("TAGS = 'a'");
    assert!(!selector.rejects_tag(hash) && !selector.matches(Message::new(&head)));
}

#[test]
fn a_hash_rules_out_only_where_the_condition_requires_a_tag() {
    for (condition, kept) in [
        ("'a' = TAGS AND x > 1", "a"),
        ("TAGS = 'a' OR (x AND TAGS IN ('b'))", "ab"),
        ("TAGS IN ('a', 'b') AND TAGS IN ('c', 'b')", "b"),
        ("TAGS = 'a' OR x", "abc"),
        ("TAGS NOT IN ('a')", "abc"),
        ("TAGS IN ('a', 1)", "abc"),
        ("\"TAGS\" = 'a'", "abc"),
    ] {
        let selector = sql(condition);
        let passes = |tag: &&str| !selector.rejects_tag(tag_hash(tag.as_bytes()));
        assert_eq!(["a", "b", "c"].into_iter().filter(passes).collect::<String>(), kept);
    }
}

#[test]
fn stored_hashes_are_crc32c_and_never_zero() {
    // The check value of CRC-32C; and the CRC of nothing is 0.
    assert_eq!((key_hash(b"123456789"), tag_hash(b"123456789")), (0xe306_9283, 0x9283));
    assert_eq!((key_hash(b""), tag_hash(b"")), (1, 1));
}

#[test]
fn any_text_compiles_or_is_refused() {
    let pieces: Vec<_> = "a é ' \" ( ) , . 1 e - + * / % = < | || NOT AND IN LIKE IS NULL '_' \0"
        .split(' ')
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut source = String::new();
        for _ in 0..random.usize(..8) {
            source.extend([pieces[random.usize(..pieces.len())], ["", " "][random.usize(..2)]]);
        }
        for filter in [Filter::Tags(source.clone()), Filter::Sql(source)] {
            let (head, hash) = tagged(Some("a"));
            match Selector::compile(&filter) {
                Ok(it) => assert!(!(it.matches(Message::new(&head)) && it.rejects_tag(hash))),
                Err(refusal) => assert!(refusal.text.starts_with("invalid filter at position")),
            }
        }
    }
}
