//! Copies the live messages of each run of neighbouring segments into one pack.
//!
//! | Step | After a power cut at this step |
//! |---|---|
//! | 1. Write and sync a draft | The segments stand; the draft is removed |
//! | 2. Rename it | The segments stand, or the pack does and they are dead |
//! | 3. Sync the folder | The pack stands |
//! | 4. Reuse or remove the segments | One may come back, and is known by its sequence to be dead |

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::Plan;
use crate::store::Location;
use crate::store::disk::Access;
use crate::store::error::Result;
use crate::store::log::{Fetcher, ITEM_BYTES, PackWriter, Segment, Segments, pack_name};

/// The most messages that one step reads. Each may take a read of its own.
const STEP_MESSAGES: usize = 4096;

struct Run {
    segments: Vec<Arc<Segment>>,
    /// The messages that are yet to be copied, in order.
    live: VecDeque<Location>,
    draft: Option<(u64, PackWriter)>,
}

pub struct Rewrite {
    runs: VecDeque<Run>,
    fetcher: Fetcher,
    step_bytes: usize,
}

impl Rewrite {
    /// Leaves out the planned segments that are no longer `needed`: they go with no copying.
    pub fn new(
        plan: &Plan,
        needed: impl Fn(&Segment) -> bool,
        segments: &Segments,
        step_bytes: usize,
    ) -> Self {
        let runs = runs(plan, needed, segments.all()).into_iter().map(|segments| {
            let live = segments.iter().flat_map(|segment| &plan[&segment.sequence]);
            Run { live: live.copied().collect(), segments, draft: None }
        });
        let fetcher = Fetcher::new(segments.folder.clone(), step_bytes);
        Self { runs: runs.collect(), fetcher, step_bytes }
    }

    /// Whether carrying out `plan` would change anything.
    pub fn gains(plan: &Plan, segments: &Segments, needed: impl Fn(&Segment) -> bool) -> bool {
        let mut kept = segments.all();
        kept.retain(|segment| needed(segment));
        !runs(plan, needed, kept).is_empty()
    }

    /// Does a little of the work, and tells whether there was any. A run is given up if the disk is
    /// full, or if it holds damage; the damaged segment is then added to `spoiled`.
    pub fn step(&mut self, segments: &Segments, spoiled: &mut BTreeSet<u64>) -> Result<bool> {
        let Some(mut run) = self.runs.pop_front() else { return Ok(false) };
        match self.advance(&mut run, segments, spoiled) {
            Ok(true) => self.runs.push_front(run),
            Ok(false) => {}
            Err(error) if error.is_full() || error.is_damage() => {
                tracing::warn!("compaction is put off: {error}");
                if let Some((number, _)) = run.draft {
                    segments.folder.discard(&pack_name(number))?;
                }
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Tells whether the run has more to do.
    fn advance(
        &mut self,
        run: &mut Run,
        segments: &Segments,
        spoiled: &mut BTreeSet<u64>,
    ) -> Result<bool> {
        let folder = &segments.folder;
        let Some((number, mut writer)) = run.draft.take() else {
            let number = segments.next_file();
            let file = folder.draft(&pack_name(number), Access::Buffered)?;
            run.draft = Some((number, PackWriter::new(file)));
            return Ok(true);
        };
        if !run.live.is_empty() {
            let copied = self.copy(run, &mut writer, spoiled);
            run.draft = Some((number, writer));
            return copied.map(|()| true);
        }
        let name = pack_name(number);
        let pack = writer.finish(number, &run.segments);
        match pack.and_then(|pack| folder.publish(&name).map(|()| pack)) {
            Ok(pack) => folder.sync().map(|()| segments.replace(pack))?,
            Err(error) => return folder.discard(&name).and(Err(error)),
        }
        Ok(false)
    }

    fn copy(
        &mut self,
        run: &mut Run,
        writer: &mut PackWriter,
        spoiled: &mut BTreeSet<u64>,
    ) -> Result {
        let mut bytes = 0;
        let fits = |location: &&Location| {
            let before = bytes;
            bytes += location.length as usize;
            before < self.step_bytes
        };
        let count = run.live.iter().take(STEP_MESSAGES).take_while(fits).count();
        let locations: Vec<_> = run.live.drain(..count).collect();
        let fetched = self.fetcher.fetch(&run.segments, &locations)?;
        if let Some(damage) = fetched.damaged.first() {
            let holder = run.segments.iter().rfind(|s| s.base <= damage.location.position.0);
            spoiled.extend(holder.map(|segment| segment.sequence));
            return Err(damage.error.clone());
        }
        for location in locations {
            writer.add(location.position.0, fetched.view(location).expect("a sound message"));
        }
        writer.flush_from(self.step_bytes)
    }
}

/// The runs of planned neighbours for which a pack would save room or files.
fn runs(
    plan: &Plan,
    needed: impl Fn(&Segment) -> bool,
    all: Vec<Arc<Segment>>,
) -> Vec<Vec<Arc<Segment>>> {
    let is_planned = |segment: &Segment| plan.contains_key(&segment.sequence) && needed(segment);
    let is_sparse = |segment: &Segment| {
        let sizes = plan[&segment.sequence].iter().map(|at| u64::from(at.length) + ITEM_BYTES);
        sizes.sum::<u64>() * 2 < segment.capacity()
    };
    let runs = all.chunk_by(|a, b| is_planned(a) && is_planned(b));
    let gains =
        |run: &&[Arc<Segment>]| is_planned(&run[0]) && (run.len() > 1 || is_sparse(&run[0]));
    runs.filter(gains).map(<[_]>::to_vec).collect()
}
