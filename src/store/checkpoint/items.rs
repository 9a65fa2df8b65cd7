//! Items, which are the parts of the engine's state that are saved one by one, and changes to them.
//!
//! ```text
//! item      | length | key | length | value | length | pins         (lengths are varints)
//! ```

use std::mem;
use std::ops::{Deref, Range};

use itertools::Itertools;
use serde::Serialize;
use smallvec::SmallVec;

use super::PinnedPage;
use crate::store::Location;
use crate::store::index::Page;

/// Changes lie in blocks of about this size, so that no long list is ever copied to grow.
const BLOCK_BYTES: usize = 256 << 10;
/// The most that a change's verb and its three lengths take.
const FRAMING_BYTES: usize = 1 + 3 * 10;

/// The name of an item. Items are kept, and read back, in the order of these bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Key(SmallVec<[u8; 24]>);

impl Key {
    /// A key of just these bytes.
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }

    /// This key with `bytes` after it.
    #[inline]
    pub fn with(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

impl Deref for Key {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// A part of the state, as it was last [put](Changes::put).
#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// Its name.
    pub key: &'a [u8],
    /// What was put, in postcard.
    pub value: &'a [u8],
    pins: &'a [u8],
    /// All of it, as it is stored.
    pub(super) bytes: &'a [u8],
}

/// What an item keeps alive.
#[derive(Serialize, serde::Deserialize)]
pub enum Pin {
    Message(Location),
    Page(PinnedPage),
}

impl<'a> Item<'a> {
    /// The first item in `bytes`, unless they are empty.
    #[inline]
    pub(super) fn first(bytes: &'a [u8]) -> Option<Self> {
        let ((key, value, pins), rest) = postcard::take_from_bytes(bytes).ok()?;
        Some(Self { key, value, pins, bytes: &bytes[..bytes.len() - rest.len()] })
    }

    pub(in crate::store) fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            Self::first(bytes).inspect(|item| bytes = &bytes[item.bytes.len()..])
        })
    }

    pub(in crate::store) fn pins(self) -> impl Iterator<Item = Pin> {
        let mut bytes = self.pins;
        std::iter::from_fn(move || {
            let pin;
            (pin, bytes) = postcard::take_from_bytes(bytes).ok()?;
            Some(pin)
        })
    }
}

/// What a change does. An item follows it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Put,
    Remove,
    /// Removes all from the item's key up to the key that is its value.
    Clear,
}

/// What has become of items since the last checkpoint. The changes take effect in order.
#[derive(Default)]
pub struct Changes {
    full: Vec<Vec<u8>>,
    open: Vec<u8>,
    count: usize,
    /// The pins of the next item.
    pins: Vec<u8>,
    value: Vec<u8>,
}

impl Changes {
    /// Keeps the message at `location` for as long as the next item that is put. A length of 0 is
    /// ignored.
    #[inline]
    pub fn pin(&mut self, location: Location) {
        if location.length > 0 {
            encode(&Pin::Message(location), &mut self.pins);
        }
    }

    /// Adds or replaces an item, and returns its size.
    pub fn put(&mut self, key: &[u8], value: &impl Serialize) -> usize {
        encode(value, &mut self.value);
        self.add(Verb::Put, key)
    }

    /// Removes an item, if it is there.
    pub fn remove(&mut self, key: &[u8]) {
        self.add(Verb::Remove, key);
    }

    /// Removes the items from the key `from` up to the key `until`.
    pub fn clear(&mut self, from: &[u8], until: &[u8]) {
        self.value.extend_from_slice(until);
        self.add(Verb::Clear, from);
    }

    /// Has `later` take effect after these.
    pub fn append(&mut self, later: Self) {
        self.full.push(mem::replace(&mut self.open, later.open));
        self.full.extend(later.full);
        self.count += later.count;
    }

    pub(in crate::store) fn put_page(&mut self, key: &[u8], page: Page, dead: Vec<Range<u64>>) {
        encode(&Pin::Page(PinnedPage::new(page, dead)), &mut self.pins);
        self.add(Verb::Put, key);
    }

    fn add(&mut self, verb: Verb, key: &[u8]) -> usize {
        let most_bytes = FRAMING_BYTES + key.len() + self.value.len() + self.pins.len();
        if !self.open.is_empty() && self.open.len() + most_bytes > BLOCK_BYTES {
            let next = Vec::with_capacity(most_bytes.max(BLOCK_BYTES));
            self.full.push(mem::replace(&mut self.open, next));
        }
        self.count += 1;
        let start = self.open.len();
        self.open.push(verb as u8);
        for part in [key, &self.value, &self.pins] {
            encode(&part.len(), &mut self.open);
            self.open.extend_from_slice(part);
        }
        self.value.clear();
        self.pins.clear();
        self.open.len() - start
    }

    /// Each block is sorted by itself, within the processor's cache, and the blocks are then merged.
    /// So there is never a list of all keys, and keys that came in order take few comparisons.
    pub(super) fn sort(mut self) -> Sorted {
        self.full.push(self.open);
        let runs = (0..).zip(&self.full).map(|(number, block)| {
            let places = places_by_key(block).into_iter();
            places.map(move |at| (key_at(block, at), Age(number, at)))
        });
        let mut order = Vec::with_capacity(self.count);
        order.extend(runs.kmerge().map(|(_, age)| age));
        order.reverse();
        Sorted { blocks: self.full, order }
    }
}

/// Where the changes in `block` start, in the order of their keys and then of their ages.
fn places_by_key(block: &[u8]) -> Vec<u32> {
    let (mut keyed, mut at) = (Vec::new(), 0);
    while let Some(item) = block.get(at + 1..).and_then(Item::first) {
        keyed.push((item.key, at as u32));
        at += 1 + item.bytes.len();
    }
    keyed.sort_unstable();
    keyed.iter().map(|&(_, at)| at).collect()
}

#[inline]
fn key_at(block: &[u8], at: u32) -> &[u8] {
    postcard::from_bytes(&block[at as usize + 1..]).expect("a change as it was made")
}

#[inline]
fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("the state serializes");
}

/// Where a change lies: its block, and its place in that. Later ones are greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Age(u32, u32);

/// Changes in the order of their keys, and then of their ages.
pub(super) struct Sorted {
    blocks: Vec<Vec<u8>>,
    /// The first is last.
    order: Vec<Age>,
}

impl Sorted {
    pub fn get(&self, Age(block, at): Age) -> (Verb, Item<'_>) {
        let bytes = &self.blocks[block as usize][at as usize..];
        let verb = [Verb::Put, Verb::Remove, Verb::Clear][usize::from(bytes[0])];
        (verb, Item::first(&bytes[1..]).expect("a change as it was made"))
    }

    /// The key of the next change.
    pub fn peek(&self) -> Option<&[u8]> {
        self.order.last().map(|&Age(block, at)| key_at(&self.blocks[block as usize], at))
    }

    /// Takes the next change, if it has this key.
    pub fn take(&mut self, key: &[u8]) -> Option<Age> {
        if self.peek() == Some(key) { self.order.pop() } else { None }
    }
}
