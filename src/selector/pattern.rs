//! The operators on text. Each reads its operand once, whatever the pattern.

use memchr::memmem::Finder;

use super::PATTERN_BYTES;

/// The right side of an operator on text.
#[derive(Debug)]
pub(super) enum Pattern {
    Prefix(Box<str>),
    Suffix(Box<str>),
    Part(Box<Finder<'static>>),
    Like(Box<Like>),
}

impl Pattern {
    pub fn part(text: &str) -> Self {
        Self::Part(Box::new(Finder::new(text).into_owned()))
    }

    pub fn fits(&self, text: &[u8]) -> bool {
        match self {
            Self::Prefix(prefix) => text.starts_with(prefix.as_bytes()),
            Self::Suffix(suffix) => text.ends_with(suffix.as_bytes()),
            Self::Part(finder) => finder.find(text).is_some(),
            Self::Like(like) => like.fits(text),
        }
    }
}

/// A set of states. Bit `n` says that the text so far fits the pattern's first `n` steps.
type States = u128;

/// A `LIKE` pattern as an automaton that is in all its possible states at once ("shift-and"), so
/// that it never backtracks. A step is a literal byte or a `_`; a `%` is a state that may stay.
#[derive(Debug)]
pub(super) struct Like {
    /// For each byte, its index in `advances`. Bytes that the pattern does not name share 0.
    classes: [u8; 256],
    /// For each class, the states whose next step is that byte.
    advances: Vec<States>,
    /// The states whose next step is `_`.
    any_character: States,
    /// The states at a `%`.
    any_text: States,
    end: States,
}

impl Like {
    /// The automaton for `pattern`, or what is wrong with it.
    pub fn new(pattern: &str, escape: Option<char>) -> Result<Self, String> {
        let mut like =
            Self { classes: [0; 256], advances: vec![0], any_character: 0, any_text: 0, end: 1 };
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            match character {
                _ if Some(character) == escape => like.push_literal(
                    characters.next().ok_or("the pattern ends with its escape character")?,
                ),
                '%' => like.any_text |= like.end,
                '_' => {
                    like.any_character |= like.end;
                    like.end <<= 1;
                }
                _ => like.push_literal(character),
            }
            if like.end == 0 {
                return Err(format!("a pattern has at most {PATTERN_BYTES} bytes besides `%`"));
            }
        }
        Ok(like)
    }

    fn push_literal(&mut self, character: char) {
        for byte in character.encode_utf8(&mut [0; 4]).bytes() {
            let class = &mut self.classes[usize::from(byte)];
            if *class == 0 {
                *class = self.advances.len() as u8;
                self.advances.push(0);
            }
            self.advances[usize::from(*class)] |= self.end;
            self.end <<= 1;
        }
    }

    fn fits(&self, text: &[u8]) -> bool {
        let mut states: States = 1;
        for &byte in text {
            if states == 0 || states & self.any_text & self.end != 0 {
                break;
            }
            let mut advance = self.advances[usize::from(self.classes[usize::from(byte)])];
            let mut stay = self.any_text;
            // A `_` steps on a character's first byte, and then absorbs the rest of its UTF-8.
            if byte & 0xc0 == 0x80 {
                stay |= self.any_character << 1;
            } else {
                advance |= self.any_character;
            }
            states = (states & advance) << 1 | states & stay;
        }
        states & self.end != 0
    }
}
