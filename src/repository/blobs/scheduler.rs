//! Decides which blobs may use the network link.
//!
//! A blob counts only once all of it is sent. If several shared a slow link, a run that is stopped could commit none of
//! them. So the blob that came first leads, and the others get only what the link has been seen to have to spare.

use std::time::Duration;

use crate::store::UploadId;

/// What may always be in flight beside the leader, so that small chunks do not each wait for a round trip.
const MIN_SPARE: usize = 256 << 10;
/// A request that takes longer shows that the link is full.
const SLOW: Duration = Duration::from_secs(2);

/// The bytes of one request: a block, or a whole blob.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub upload: UploadId,
    pub bytes: usize,
}

pub(super) struct UploadScheduler {
    /// The blobs that have a part waiting or in flight, in order of arrival. The first one leads.
    senders: Vec<Sender>,
    /// How many bytes may be in flight beside the leader's.
    spare: usize,
    most_spare: usize,
}

struct Sender {
    upload: UploadId,
    parts_waiting: usize,
    parts_in_flight: usize,
    bytes_in_flight: usize,
}

impl UploadScheduler {
    pub(crate) fn new(most_spare: usize) -> Self {
        Self { senders: Vec::new(), spare: MIN_SPARE, most_spare }
    }

    pub(crate) fn enqueue(&mut self, part: Part) {
        self.update(part, |sender| sender.parts_waiting += 1);
    }

    /// For a part that was enqueued and will not be sent.
    pub(crate) fn withdraw(&mut self, part: Part) {
        self.update(part, |sender| sender.parts_waiting -= 1);
    }

    pub(crate) fn admits(&self, part: Part) -> bool {
        let Some((leader, others)) = self.senders.split_first() else { return true };
        if leader.upload == part.upload {
            return true;
        }
        let beside_leader: usize = others.iter().map(|sender| sender.bytes_in_flight).sum();
        leader.parts_waiting == 0 && beside_leader + part.bytes <= self.spare
    }

    pub(crate) fn bytes_in_flight(&self) -> usize {
        self.senders.iter().map(|sender| sender.bytes_in_flight).sum()
    }

    pub(crate) fn start(&mut self, part: Part) {
        self.update(part, |sender| {
            sender.parts_waiting -= 1;
            sender.parts_in_flight += 1;
            sender.bytes_in_flight += part.bytes;
        });
    }

    /// As TCP does with its window, this widens the spare room after a quick request and halves it after a slow one.
    pub(crate) fn finish(&mut self, part: Part, took: Duration) {
        self.update(part, |sender| {
            sender.parts_in_flight -= 1;
            sender.bytes_in_flight -= part.bytes;
        });
        if took < SLOW {
            self.spare = (self.spare + part.bytes).min(self.most_spare);
        } else {
            self.spare = (self.spare / 2).max(MIN_SPARE);
        }
    }

    fn update(&mut self, part: Part, change: impl FnOnce(&mut Sender)) {
        let known = self.senders.iter().position(|sender| sender.upload == part.upload);
        let at = known.unwrap_or(self.senders.len());
        if known.is_none() {
            self.senders.push(Sender { upload: part.upload, parts_waiting: 0, parts_in_flight: 0, bytes_in_flight: 0 });
        }
        let sender = &mut self.senders[at];
        change(sender);
        // A blob with nothing to send, such as a tar that waits for more files, must not hold the others up.
        if sender.parts_waiting == 0 && sender.parts_in_flight == 0 {
            self.senders.remove(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: usize = 8 << 20;
    const FIRST: Part = Part { upload: UploadId(1), bytes: BLOCK };
    const SECOND: Part = Part { upload: UploadId(2), bytes: BLOCK };

    /// The first blob has a block in flight, after one that took so long. The second waits.
    fn scheduler_after(took: Duration) -> UploadScheduler {
        let mut scheduler = UploadScheduler::new(4 * BLOCK);
        for _ in 0..2 {
            scheduler.enqueue(FIRST);
            scheduler.start(FIRST);
        }
        scheduler.enqueue(SECOND);
        scheduler.finish(FIRST, took);
        scheduler
    }

    #[test]
    fn a_slow_link_carries_one_blob_after_the_other() {
        let mut scheduler = scheduler_after(SLOW);
        assert!(scheduler.admits(FIRST));
        assert!(!scheduler.admits(SECOND));
        scheduler.finish(FIRST, SLOW);
        assert!(scheduler.admits(SECOND));
    }

    #[test]
    fn a_fast_link_is_shared_unless_the_leader_waits_for_it() {
        let mut scheduler = scheduler_after(Duration::ZERO);
        assert!(scheduler.admits(SECOND));
        scheduler.enqueue(FIRST);
        assert!(!scheduler.admits(SECOND));
    }
}
