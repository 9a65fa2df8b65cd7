//! Generated conditions give the same true, false or unknown here and in SQLite.
//!
//! The generator keeps to where the languages overlap: like is compared with like, `%` takes
//! integers, and no text spells a number except in `n`, whose column has numeric affinity.

use braidmq_model::{Key, Kind, Message, Property, Value};
use fastrand::Rng;
use rusqlite::Connection;
use rusqlite::types::Value as Cell;

use super::{head, sql, truth};
use crate::selector::tag_hash;

const INTEGERS: [i64; 10] = [0, 1, 2, 3, -1, -7, 100, (1 << 53) + 1, i64::MAX, -i64::MAX];
const FLOATS: [f64; 8] = [0.0, 0.5, 1.0, 2.0, -1.5, 100.0, (1u64 << 53) as f64, i64::MAX as f64];
const COLUMNS: [&str; 8] = ["i", "j", "f", "n", "s", "t", "b", "TAGS"];

struct Generator(Rng);

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn word(&mut self, alphabet: &[char], most: usize) -> String {
        (0..self.0.usize(..=most)).map(|_| self.pick(alphabet)).collect()
    }

    fn text_literal(&mut self) -> String {
        format!("'{}'", self.word(&['a', 'b', 'é'], 2))
    }

    fn number_literal(&mut self) -> String {
        match self.0.u8(..3) {
            0 => format!("{:?}", self.pick(&FLOATS)),
            _ => self.pick(&INTEGERS).to_string(),
        }
    }

    fn text(&mut self) -> String {
        if self.0.u8(..3) == 0 {
            self.text_literal()
        } else {
            self.pick(&["s", "t", "TAGS"]).into()
        }
    }

    fn number(&mut self, depth: u8) -> String {
        match self.0.u8(..if depth == 0 { 3 } else { 8 }) {
            0 => self.number_literal(),
            1 | 2 => self.pick(&["i", "j", "f", "n"]).into(),
            3 => format!("- {}", self.number(depth - 1)),
            4 => format!("({})", self.number(depth - 1)),
            5 => format!("(i % {})", self.pick(&["j", "2", "-3", "0"])),
            _ => {
                let operator = self.pick(&["+", "-", "*", "/"]);
                format!("{} {operator} {}", self.number(depth - 1), self.number(depth - 1))
            }
        }
    }

    fn list(&mut self, item: fn(&mut Self) -> String) -> String {
        (0..self.0.u8(1..4)).map(|_| item(self)).collect::<Vec<_>>().join(", ")
    }

    fn predicate(&mut self) -> String {
        let not = self.pick(&["", "NOT"]);
        let comparison = self.pick(&["=", "=", "<>", "!=", "<", "<=", ">", ">="]);
        let [x, y, z] = match self.0.bool() {
            true => [(); 3].map(|()| self.number(2)),
            false => [(); 3].map(|()| self.text()),
        };
        match self.0.u8(..9) {
            0..=2 => format!("{x} {comparison} {y}"),
            3 => format!("{x} {not} BETWEEN {y} AND {z}"),
            4 => format!("{x} IS {not} NULL"),
            5 => format!("{} {not} IN ({})", self.number(1), self.list(Self::number_literal)),
            6 => format!("{} {not} IN ({})", self.text(), self.list(Self::text_literal)),
            7 => self.pick(&["b", "b = TRUE", "b <> FALSE", "TRUE", "FALSE"]).into(),
            _ => {
                let pattern = self.word(&['a', 'A', 'é', '%', '%', '_', '_', '!'], 5);
                let escape =
                    self.pick(if pattern.ends_with('!') { &[""] } else { &["", "ESCAPE '!'"] });
                format!("{} {not} LIKE '{pattern}' {escape}", self.text())
            }
        }
    }

    fn condition(&mut self, depth: u8) -> String {
        match self.0.u8(..if depth == 0 { 1 } else { 8 }) {
            0..=2 => self.predicate(),
            3 => format!("NOT {}", self.condition(depth - 1)),
            4 => format!("({}) {}", self.condition(depth - 1), self.pick(&["", "", "IS NULL"])),
            _ => {
                let junction = self.pick(&["AND", "OR"]);
                format!("{} {junction} {}", self.condition(depth - 1), self.condition(depth - 1))
            }
        }
    }

    fn cell(&mut self, column: &str) -> Cell {
        match column {
            _ if self.0.u8(..5) == 0 => Cell::Null,
            "i" | "j" => self.pick(&INTEGERS).into(),
            "f" => self.pick(&FLOATS).into(),
            "n" => self.pick(&["0", "2", "-7", "0.5", "+3", "25e-1"]).to_owned().into(),
            "b" => self.0.bool().into(),
            "s" => self.word(&['a', 'a', 'é', '€', '%', '_', '!'], 4).into(),
            _ => self.word(&['a', 'b', 'é'], 2).into(),
        }
    }
}

/// The head of the message with the same values as `row`, and its tag's hash.
fn message(row: &[Cell]) -> (Vec<u8>, u16) {
    let encoded = COLUMNS.into_iter().zip(row).filter_map(|(column, cell)| match cell {
        Cell::Integer(truth) if column == "b" => Some((column, Kind::Bool, vec![*truth as u8])),
        Cell::Integer(integer) => Some((column, Kind::I64, integer.to_be_bytes().into())),
        Cell::Real(float) => Some((column, Kind::F64, float.to_be_bytes().into())),
        Cell::Text(text) => Some((column, Kind::Text, text.clone().into_bytes())),
        _ => None,
    });
    let encoded: Vec<_> = encoded.collect();
    let properties = encoded.iter().map(|(column, kind, bytes)| match *column {
        "TAGS" => Property::new(Key::Tag, Value::text(bytes)),
        name => Property::header(name, Value::new(*kind, bytes)),
    });
    let head = head(&properties.collect::<Vec<_>>());
    let hash = Message::new(&head).properties().get(Key::Tag).map_or(0, |tag| tag_hash(tag.bytes));
    (head, hash)
}

#[test]
fn generated_conditions_agree_with_sqlite() -> rusqlite::Result<()> {
    let mut generator = Generator(Rng::with_seed(92));
    let database = Connection::open_in_memory()?;
    database.execute_batch(
        "PRAGMA case_sensitive_like = ON; CREATE TABLE m (i, j, f, n NUMERIC, s, t, b, TAGS)",
    )?;
    let mut messages = Vec::new();
    for _ in 0..24 {
        let row = COLUMNS.map(|column| generator.cell(column));
        messages.push(message(&row));
        let row = rusqlite::params_from_iter(row);
        database.execute("INSERT INTO m VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)?;
    }

    let (mut outcomes, mut ruled_out) = ([0; 3], 0);
    for _ in 0..3000 {
        let condition = generator.condition(3);
        let selector = sql(&condition);
        let mut query = database.prepare(&format!("SELECT {condition} FROM m ORDER BY rowid"))?;
        for (expected, (head, hash)) in query.query_map([], |row| row.get(0))?.zip(&messages) {
            let expected: Option<bool> = expected?;
            assert_eq!(truth(&condition, head), expected, "{condition} on {}", head.escape_ascii());
            outcomes[expected.map_or(2, usize::from)] += 1;
            if selector.rejects_tag(*hash) {
                assert_ne!(expected, Some(true), "{condition} on {}", head.escape_ascii());
                ruled_out += 1;
            }
        }
    }
    assert!(
        outcomes.iter().all(|&count| count > 5000) && ruled_out > 500,
        "{outcomes:?} {ruled_out}"
    );
    Ok(())
}
