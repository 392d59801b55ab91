//! Works out what a cleanup will delete, and deletes nothing. A dry run prints this very plan.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::{Options, Report, retention};
use crate::cost::{Prices, Tier};
use crate::format::bundle;
use crate::format::layout::{self, ChunkKind};
use crate::format::snapshot::Origin;
use crate::format::{ChunkHash, SegmentHash, TreeHash};
use crate::repository::catalog::Chunk;
use crate::repository::history::{History, Remembered, Stored};
use crate::repository::rehydration::Copies;
use crate::repository::usage::Usage;
use crate::repository::{CLOCK_SLACK, Damaged, Index, Repository, survive};
use crate::spool::Spool;

pub struct Plan {
    pub report: Report,
    pub to_trash: Vec<String>,
    pub to_purge: BTreeSet<String>,
    pub purged: BTreeSet<String>,
    /// What the trash holds after this cleanup.
    pub left_in_trash: BTreeSet<String>,
    /// Of the snapshots to purge, those that are the last of their job.
    pub last_numbers: Vec<Origin>,
    pub usage: Usage,
    /// Every chunk that holds data, and all debris.
    pub chunks: HashMap<ChunkHash, Chunk>,
    pub dead_chunks: HashSet<ChunkHash>,
    /// Tars, each with an estimate of its unused bytes.
    pub to_repack: BTreeMap<Tier, Vec<(ChunkHash, u64)>>,
    /// Every thin chunk, with its parent.
    pub thin_chunks: Spool<(ChunkHash, ChunkHash)>,
    /// Bundle manifests of tars that never were, then filetrees, attribute segments and rehydrated copies.
    pub other_blobs: Vec<String>,
}

pub struct Planner<'a> {
    pub repository: &'a Arc<Repository>,
    pub index: &'a Index,
    /// By the store's clock.
    pub now: Timestamp,
    pub trash_for: SignedDuration,
}

impl Planner<'_> {
    pub fn plan(&self, options: &Options) -> Result<Plan> {
        let mut plan = Plan {
            report: Report { dry_run: options.dry_run, shared: self.repository.settings.shared, ..Report::default() },
            to_trash: Vec::new(),
            to_purge: BTreeSet::new(),
            purged: survive(self.repository.purged())?.or_else(refuse)?,
            left_in_trash: BTreeSet::new(),
            last_numbers: Vec::new(),
            usage: Usage::default(),
            chunks: HashMap::new(),
            dead_chunks: HashSet::new(),
            to_repack: BTreeMap::new(),
            thin_chunks: Spool::new(self.repository.state.scratch()),
            other_blobs: Vec::new(),
        };
        if plan.report.shared {
            ensure!(
                options.keep.is_empty(),
                "keep cannot apply in a repository shared with Arius; if Arius no longer writes here, set shared-with-arius = false"
            );
            plan.chunks = self.repository.data_chunks()?;
        } else {
            let history = History::load_with_trash(self.repository)?;
            self.plan_snapshots(&history, options, &mut plan)?;
            let surviving: Vec<_> =
                history.snapshots.iter().filter(|stored| !plan.to_purge.contains(&stored.name)).collect();
            self.survey(&surviving, &mut plan)?;
            self.plan_chunks(&mut plan)?;
            self.plan_metadata(&mut plan)?;
        }
        self.plan_copies(&mut plan)?;
        Ok(plan)
    }

    fn is_older(&self, since: Timestamp, age: SignedDuration) -> bool {
        age.is_zero() || self.now.duration_since(since) >= age
    }

    fn plan_snapshots(&self, history: &History, options: &Options, plan: &mut Plan) -> Result<()> {
        // Either clock may be wrong, and the earlier one keeps more.
        let present =
            self.repository.monitor.clock.now().min(self.now.checked_add(CLOCK_SLACK).unwrap_or(Timestamp::MAX));
        for (job, keep) in &options.keep {
            let kept: Vec<_> = history.of_job(job).into_iter().filter(|stored| stored.trashed.is_none()).collect();
            let mut decisions = retention::decide(job, &kept, *keep, present, &TimeZone::system());
            retention::keep_last_holders(self.repository, &kept, &mut decisions)?;
            plan.report.snapshots.extend(decisions);
        }
        for name in
            plan.report.snapshots.iter().filter(|decision| !decision.keep).map(|decision| decision.snapshot.clone())
        {
            if self.trash_for.is_zero() {
                plan.to_purge.insert(name);
            } else {
                plan.to_trash.push(name);
            }
        }
        let readable = history.snapshots.iter().map(|stored| (&stored.name, stored.trashed));
        for (name, trashed) in
            readable.chain(history.unreadable.iter().map(|unreadable| (&unreadable.name, unreadable.trashed)))
        {
            if trashed.is_some_and(|since| self.is_older(since, self.trash_for)) {
                plan.to_purge.insert(name.clone());
            } else if trashed.is_some() {
                plan.left_in_trash.insert(name.clone());
            }
        }
        plan.left_in_trash.extend(plan.to_trash.iter().cloned());
        for job in history.jobs() {
            if let Some(last) = history.of_job(job).last().filter(|last| plan.to_purge.contains(&last.name)) {
                plan.last_numbers.extend(last.origin().cloned());
            }
        }
        (plan.report.trashed, plan.report.purged) = (plan.to_trash.clone(), plan.to_purge.iter().cloned().collect());
        if let Some(unreadable) = history.unreadable.iter().find(|unreadable| !plan.to_purge.contains(&unreadable.name))
        {
            return refuse(unreadable.damage.clone());
        }
        match history.vanished(&Remembered::load(self.repository), &plan.purged).first() {
            Some(name) => refuse(Damaged::missing(&format!("{}{name}", layout::SNAPSHOTS))),
            None => Ok(()),
        }
    }

    fn survey(&self, surviving: &[&Stored], plan: &mut Plan) -> Result<()> {
        self.index.load_all()?.into_iter().try_for_each(refuse)?;
        plan.usage = Usage::of_everything(self.repository, self.index, surviving)?;
        plan.usage.damage.iter().cloned().try_for_each(refuse)?;
        if plan.usage.unindexed > 0 {
            bail!(
                "nothing was deleted, since a snapshot needs content that the index lacks; `arius-run check` says how to mend it"
            );
        }
        Ok(())
    }

    fn plan_chunks(&self, plan: &mut Plan) -> Result<()> {
        let mut thin_counts: HashMap<ChunkHash, u64> = HashMap::new();
        for chunk in self.repository.list_chunks()? {
            let chunk = chunk?;
            match chunk.kind() {
                // What a snapshot needs is a chunk like any other, whatever its metadata says.
                Some(ChunkKind::Thin { parent, .. })
                    if !plan.usage.chunks.contains_key(&chunk.hash) && chunk.size == 0 =>
                {
                    *thin_counts.entry(parent).or_default() += 1;
                    plan.thin_chunks.push(&(chunk.hash, parent))?;
                }
                _ => drop(plan.chunks.insert(chunk.hash, chunk)),
            }
        }
        // A chunk that nothing leads to may hold the last good copy of what a damaged one has lost.
        let suspects = self.repository.state.suspects();
        for hash in plan.usage.chunks.keys() {
            match plan.chunks.get(hash) {
                None => refuse(Damaged::missing(&layout::chunk(*hash)))?,
                Some(chunk) if chunk.size == 0 || chunk.is_cut_or_grown() || suspects.contains(hash) => {
                    refuse(Damaged::new(&layout::chunk(*hash), "it is not as it was written"))?;
                }
                Some(_) => {}
            }
        }
        // For each tar: the room that its members take, in all and those that are needed.
        let mut fill: HashMap<ChunkHash, (u64, u64)> = HashMap::new();
        self.index.for_each(|number, entry| {
            if !entry.is_large() {
                let (all, live) = fill.entry(entry.chunk).or_default();
                let room = bundle::room_for(entry.size.min(1 << 40));
                (*all, *live) = (*all + room, *live + if plan.usage.uses(number) { room } else { 0 });
            }
            Ok(())
        })?;
        for chunk in plan.chunks.values().filter(|chunk| chunk.kind() != Some(ChunkKind::Unknown)) {
            let (has_stayed, is_aged) =
                (self.is_older(chunk.settled, chunk.tier.minimum_stay()), self.is_older(chunk.settled, self.trash_for));
            let report = &mut plan.report;
            if plan.usage.chunks.contains_key(&chunk.hash) {
                if let Some((all, live)) = fill.get(&chunk.hash).filter(|(all, live)| live * 2 < *all)
                    && chunk.tier.is_online()
                    && has_stayed
                    && is_aged
                {
                    let unused_bytes = (chunk.size as f64 * (1.0 - *live as f64 / *all as f64)) as u64;
                    plan.to_repack.entry(chunk.tier).or_default().push((chunk.hash, unused_bytes));
                    report.repacked.add(unused_bytes);
                    let thin = thin_counts.get(&chunk.hash).unwrap_or(&0);
                    report.thin_chunks += thin.saturating_sub(plan.usage.chunks[&chunk.hash].count);
                }
            } else if !has_stayed {
                report.held_by_minimum_stay.add(chunk.size);
            } else if !is_aged {
                report.held_by_trash_for.add(chunk.size);
            } else {
                plan.dead_chunks.insert(chunk.hash);
                if chunk.metadata.is_some() { report.chunks.add(chunk.size) } else { report.debris.add(chunk.size) }
            }
        }
        let is_orphaned = |parent: &ChunkHash| plan.dead_chunks.contains(parent) || !plan.chunks.contains_key(parent);
        plan.report.thin_chunks +=
            thin_counts.iter().filter(|(parent, _)| is_orphaned(parent)).map(|(_, count)| count).sum::<u64>();
        Ok(())
    }

    fn plan_metadata(&self, plan: &mut Plan) -> Result<()> {
        let (report, usage, doomed) = (&mut plan.report, &plan.usage, &mut plan.other_blobs);
        for prefix in [layout::BUNDLES, layout::SIDECARS] {
            for listed in self.repository.list_hashes::<ChunkHash>(prefix) {
                let (chunk, blob) = listed?;
                if !plan.chunks.contains_key(&chunk) && self.is_older(blob.modified, self.trash_for) {
                    report.debris.add(blob.size);
                    doomed.push(blob.name);
                }
            }
        }
        for listed in self.repository.list_hashes::<TreeHash>(layout::TREES) {
            let (tree, blob) = listed?;
            if !usage.trees.contains(&tree) {
                report.trees.add(blob.size);
                doomed.push(blob.name);
            }
        }
        for listed in self.repository.list_hashes::<SegmentHash>(layout::SEGMENTS) {
            let (segment, blob) = listed?;
            if !usage.segments.contains(&segment) {
                report.segments.add(blob.size);
                doomed.push(blob.name);
            }
        }
        Ok(())
    }

    fn plan_copies(&self, plan: &mut Plan) -> Result<()> {
        for (hash, copy) in Copies::list(self.repository)?.0 {
            let is_spare = plan.chunks.contains_key(&hash) || !plan.report.shared;
            if is_spare && !copy.pending && (copy.copy_failed || self.is_older(copy.settled, Prices::COPY_LIFETIME)) {
                plan.report.rehydrated_copies.add(copy.size);
                plan.other_blobs.push(copy.name);
            }
        }
        Ok(())
    }
}

fn refuse<T>(damage: Damaged) -> Result<T> {
    bail!("nothing was deleted, since {damage}; `arius-run check` says how to mend it")
}
