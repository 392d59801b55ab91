//! `--read-data`: decodes and hashes online chunks.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use anyhow::Result;
use parking_lot::Mutex;

use super::chunks::{Chunks, Indexed};
use crate::bits::Bits;
use crate::cost::Volume;
use crate::format::{ChunkHash, layout};
use crate::monitor::Counter;
use crate::parallel::in_flight;
use crate::repository::{Damaged, Index, Repository, is_fatal, survive};
use crate::store::ErrorKind;

#[derive(Default)]
pub struct Proof {
    pub read: Volume,
    /// The index entries whose content was read and had the right hash.
    pub good: Bits,
    pub damage: BTreeMap<ChunkHash, Damaged>,
}

/// What is found damaged is noted in the state folder for `repair --drop-lost`, and stays a finding until then.
pub fn read(repository: &Repository, index: &Index, chunks: &Chunks, share: Option<f64>) -> Result<Proof> {
    let (state, monitor) = (&repository.state, &repository.monitor);
    let noted = state.suspects();
    let suspects: HashSet<_> = noted.iter().copied().filter(|suspect| chunks.indexed.contains_key(suspect)).collect();
    let earlier = |hash: &ChunkHash| (*hash, Damaged::new(&layout::chunk(*hash), "an earlier check found it so"));
    let proof = Mutex::new(Proof { damage: suspects.iter().map(earlier).collect(), ..Proof::default() });
    let Some(share) = share else { return Ok(proof.into_inner()) };

    let mut online: Vec<_> = chunks.indexed.values().filter(|indexed| indexed.chunk.tier.is_online()).collect();
    let cursor = state.read_cursor().read().and_then(ChunkHash::parse);
    let start = online.partition_point(|indexed| Some(indexed.chunk.hash) <= cursor);
    online.rotate_left(start);
    let mut quota = online.iter().map(|indexed| indexed.chunk.size as f64).sum::<f64>() * share;
    let has_quota = |indexed: &&&Indexed| {
        let had = quota > 0.0;
        quota -= indexed.chunk.size as f64;
        had || share >= 1.0
    };
    let (turn, rest) = online.split_at(online.iter().take_while(has_quota).count());
    let mut chosen: Vec<_> =
        turn.iter().chain(rest.iter().filter(|indexed| suspects.contains(&indexed.chunk.hash))).collect();
    // The biggest first, so that no thread is left with one at the end.
    chosen.sort_by_key(|indexed| std::cmp::Reverse(indexed.chunk.size));
    monitor.set(Counter::BytesTotal, chosen.iter().map(|indexed| indexed.chunk.size).sum());

    let threads = if repository.profile.remote { repository.profile.large_requests } else { crate::platform::cores() };
    in_flight(threads, chosen, |indexed| {
        let (hash, mut good) = (indexed.chunk.hash, HashSet::new());
        let outcome = verify(repository, index, indexed, &mut good);
        let mut proof = proof.lock();
        for number in good {
            proof.good.insert(number);
        }
        match outcome {
            Err(error) if is_fatal(&error) => return Err(error),
            Err(error) if ErrorKind::of(&error) == Some(ErrorKind::Archived) => return Ok(()),
            Err(error) => {
                let unreadable = |error| Damaged::new(&layout::chunk(hash), format!("{error:#}"));
                proof.damage.insert(hash, error.downcast().unwrap_or_else(unreadable))
            }
            Ok(()) => proof.damage.remove(&hash),
        };
        proof.read.add(indexed.chunk.size);
        monitor.add(Counter::BytesDone, indexed.chunk.size);
        Ok(())
    })?;

    let proof = proof.into_inner();
    if !proof.damage.keys().eq(&noted) {
        state.set_suspects(proof.damage.keys())?;
    }
    if let Some(last) = turn.last().filter(|_| !rest.is_empty()) {
        state.read_cursor().write(&last.chunk.hash.to_string())?;
    }
    Ok(proof)
}

fn verify(repository: &Repository, index: &Index, indexed: &Indexed, good: &mut HashSet<u32>) -> Result<()> {
    let (hash, name) = (indexed.chunk.hash, layout::chunk(indexed.chunk.hash));
    repository.read_chunk(hash, &name, indexed.is_large, |content| {
        if let Ok(Some((number, entry))) = survive(index.locate(content.hash))?
            && entry.chunk == hash
            && let size = content.size.unwrap_or(entry.size_bound())
            && content.pour(size, |_| {})?
        {
            good.insert(number);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    match indexed.entries.saturating_sub(good.len() as u64) {
        0 => Ok(()),
        _ if indexed.is_large => Err(Damaged::new(&name, "its content has the wrong hash").into()),
        bad => Err(Damaged::new(&name, format!("{bad} of its members are missing or have the wrong hash")).into()),
    }
}
