//! Which message each subject may retain.

use std::collections::BTreeMap;

use super::{Fate, Ledger, Sent};
use crate::letter::Serial;

impl Ledger {
    /// Checks what a new subscription to every subject was sent, once all has come to rest.
    pub fn check_retained(&self, found: &[Serial]) {
        let fate = |sent: &Sent| self.deals[sent.deal.0].fate;
        let mut subjects = BTreeMap::<_, Vec<_>>::new();
        for sent in self.sent.iter().filter(|sent| sent.letter.retain) {
            if matches!(fate(sent), Fate::Unknown | Fate::Stored) {
                subjects.entry(&sent.letter.subject).or_default().push(sent);
            }
        }
        for (subject, candidates) in subjects {
            // A delayed message that decays as it waits never takes the place of an older one.
            let is_sure = |sent: &Sent| sent.letter.delay_ms == 0 || self.reported_damage == 0;
            let stored =
                candidates.iter().filter(|sent| fate(sent) == Fate::Stored && is_sure(sent));
            let newest = stored.max_by_key(|sent| sent.sent_at);
            let latest = newest.map(|sent| sent.sent_at);
            let mut current = candidates.iter().filter(|sent| Some(sent.routed_by) > latest);
            let letters = found.iter().map(|&serial| self.letter(serial));
            match letters.filter(|letter| letter.subject == *subject).collect::<Vec<_>>()[..] {
                [] => {
                    let may_go =
                        |sent: &&Sent| sent.letter.words == 0 || sent.letter.ttl_ms.is_some();
                    let excused =
                        latest.is_none() || self.reported_damage > 0 || current.any(may_go);
                    assert!(excused, "{subject} has lost its retained message");
                }
                [letter] => {
                    let is_current = current.any(|sent| sent.letter.serial == letter.serial);
                    let newest = newest.map(|sent| &sent.letter);
                    assert!(
                        is_current && letter.words > 0,
                        "{letter:?} is retained, not {newest:?}"
                    );
                }
                _ => panic!("{subject} retains more than one message"),
            }
        }
    }
}
