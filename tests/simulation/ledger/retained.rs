//! Which message each subject may retain.

use std::collections::BTreeMap;

use super::{Fate, Ledger, Sent};
use crate::letter::Serial;

impl Ledger {
    /// Checks what a new subscription to every subject was sent, once all has come to rest.
    pub fn check_retained(&mut self, found: &[Serial]) {
        let fate = |sent: &Sent| self.deals[sent.deal.0].fate;
        let mut subjects = BTreeMap::<_, Vec<_>>::new();
        for sent in self.sent.iter().filter(|sent| sent.letter.retain) {
            if matches!(fate(sent), Fate::Unknown | Fate::Stored) {
                subjects.entry(&sent.letter.subject).or_default().push(sent);
            }
        }
        for (subject, candidates) in subjects {
            let stored = candidates.iter().filter(|sent| fate(sent) == Fate::Stored);
            let kept = found.iter().map(|&serial| &self.sent[serial]);
            match kept.filter(|sent| sent.letter.subject == *subject).collect::<Vec<_>>()[..] {
                [] => {
                    let latest = stored.map(|sent| sent.sent_at).max();
                    let mut current =
                        candidates.iter().filter(|sent| Some(sent.routed_by) > latest);
                    let may_go =
                        |sent: &&Sent| sent.letter.words == 0 || sent.letter.ttl_ms.is_some();
                    let excused =
                        latest.is_none() || self.reported_damage > 0 || current.any(may_go);
                    assert!(excused, "{subject} has lost its retained message");
                }
                [kept @ Sent { letter, .. }] => {
                    let may_stay = matches!(fate(kept), Fate::Unknown | Fate::Stored);
                    assert!(
                        may_stay && letter.retain && letter.words > 0,
                        "{letter:?} is retained"
                    );
                    // A newer one fails to take its place only if it decays as it waits for its
                    // time. Then nobody has seen it, and it counts among the damaged.
                    for newer in stored.filter(|sent| sent.sent_at >= kept.routed_by) {
                        self.lost.insert(newer.letter.serial);
                        let has_decayed = newer.letter.delay_ms > 0
                            && !self.deals[newer.deal.0].witnessed
                            && self.lost.len() as u64 <= self.reported_damage;
                        assert!(has_decayed, "{letter:?} is retained, not {:?}", newer.letter);
                    }
                }
                _ => panic!("{subject} retains more than one message"),
            }
        }
    }
}
