//! Loads messages from disk, and sets aside what is left of the damaged ones.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::cache::Loaded;
use super::fetcher::{Damage, Fetched, Fetcher};
use super::segments::Segment;
use crate::store::disk::{Access, Folder};
use crate::store::error::Result;
use crate::store::index::{Page, PageFiles};
use crate::store::runner::{Outbox, Report, Worker};
use crate::store::{Chunk, Location};

/// The most damaged messages that one run of the broker keeps the remains of.
const QUARANTINED: usize = 100;

/// Gets other nodes' copies of messages that are damaged here, each with its place. It may block.
pub type Mender = Arc<dyn Fn(Vec<Location>) -> Vec<(Location, Bytes)> + Send + Sync>;

pub enum Reading {
    Load(Load),
    /// Reads index pages, so that the engine finds them in the system's cache.
    Warm(Vec<Page>),
    /// Gives back the memory that reads go through.
    Rest,
}

pub struct Load {
    pub token: u64,
    pub locations: Vec<Location>,
    pub segments: Vec<Arc<Segment>>,
    /// Copies of the messages that were in the tail, which may have moved on when the load ends.
    pub copies: Vec<Chunk>,
}

pub struct Reader {
    waiting: VecDeque<Load>,
    cold_pages: Vec<Page>,
    fetcher: Fetcher,
    quarantined: usize,
    mender: Option<Mender>,
}

impl Reader {
    pub fn new(folder: Folder, read_bytes: usize, mender: Option<Mender>) -> Self {
        let fetcher = Fetcher::new(folder, read_bytes);
        Self { waiting: VecDeque::new(), cold_pages: Vec::new(), fetcher, quarantined: 0, mender }
    }

    fn load(&mut self, load: Load) -> Result<Loaded> {
        let Load { token, mut locations, segments, copies } = load;
        locations.sort_unstable();
        locations.dedup();
        let Fetched { mut chunks, mut damaged } = self.fetcher.fetch(&segments, &locations)?;
        chunks.extend(copies);
        match &damaged[..] {
            [] => {}
            [only] => tracing::error!("{}", only.error),
            [first, more @ ..] => tracing::error!("{}, as do {} after it", first.error, more.len()),
        }
        if let Some(mend) = self.mender.as_ref().filter(|_| !damaged.is_empty()) {
            let mended = mend(damaged.iter().map(|damage| damage.location).collect());
            tracing::warn!(
                "{} of {} damaged messages came from other nodes",
                mended.len(),
                damaged.len()
            );
            let mended: BTreeMap<_, _> = mended.into_iter().collect();
            damaged.retain(|damage| !mended.contains_key(&damage.location));
            chunks
                .extend(mended.into_iter().map(|(at, bytes)| Chunk { start: at.position, bytes }));
        }
        chunks.sort_by_key(|chunk| chunk.start);
        damaged.iter().for_each(|damage| self.quarantine(damage));
        let damaged = damaged.iter().map(|damage| damage.location).collect();
        Ok(Loaded { token, chunks, damaged })
    }

    fn quarantine(&mut self, Damage { location, remains, .. }: &Damage) {
        if remains.is_empty() || self.quarantined == QUARANTINED {
            return;
        }
        self.quarantined += 1;
        let name = format!("quarantine-{}", location.position.0);
        let file = self.fetcher.folder.create(&name, Access::Buffered);
        // The queue goes on even if the remains cannot be kept.
        if let Err(error) = file.and_then(|file| file.write(0, &[remains])) {
            tracing::warn!("{error}");
        }
    }
}

impl Worker for Reader {
    const THREAD: &'static str = "store-read";
    type Job = Reading;

    fn accept(&mut self, job: Reading) {
        match job {
            Reading::Load(load) => self.waiting.push_back(load),
            Reading::Warm(pages) => self.cold_pages.extend(pages),
            Reading::Rest => self.fetcher.rest(),
        }
    }

    fn step(&mut self, outbox: &Outbox) -> Result<bool> {
        let has_work = !self.waiting.is_empty() || !self.cold_pages.is_empty();
        if let Some(load) = self.waiting.pop_front() {
            outbox.send(Report::Loaded(self.load(load)?));
        }
        let mut files = PageFiles::new(self.fetcher.folder.clone());
        self.cold_pages.drain(..).for_each(|page| files.warm(&page));
        Ok(has_work)
    }
}
