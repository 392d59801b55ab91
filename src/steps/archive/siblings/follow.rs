//! Gives a follower the state of the source that the leader has just archived.
//!
//! A copy of the leader's snapshot reads nothing of the source, and gives both the same name. Where that would not be
//! safe or free, the follower is archived to from the source, under its own guards.

use super::peers::{LeaderFacts, Peers};
use super::{Follower, Leader, Sibling, heal};
use crate::monitor::Monitor;
use crate::repository::chunks::health;
use crate::repository::snapshots::{History, StoredSnapshot, trash};
use crate::repository::trees::losses;
use crate::repository::{Error, Lock, Result};
use crate::steps::archive::pass::{self, Opened, Pass};
use crate::steps::archive::{Options, Report, open_source};
use crate::steps::copy::Transfer;
use crate::store::ErrorKind;

const MAX_REMOTE_COPY_BYTES: u64 = 4 << 30;

pub(super) fn run(
    leader: &Leader,
    sibling: &Sibling,
    mut peers: Peers,
    options: &Options,
    monitor: &Monitor,
) -> Result<Follower> {
    let source = open_source(options)?;
    let context = &leader.pass.context;
    let key = context.writer().key();
    let splits_files = context.peers.split_above(context.writer(), options)?.is_some();
    peers.leader = Some(LeaderFacts { key, splits_files, baseline: None });
    let opened = pass::open(&sibling.repository, &source, &peers, options, monitor)?;

    let history = History::load_with_trash(&opened.lock)?;
    let baseline = leader.snapshot().filter(|snapshot| descends_from(leader, snapshot, history.latest(&options.job)));
    let mut copied = None;
    if let Some(snapshot) = baseline
        && may_copy(leader, snapshot, &opened.lock, &history, options)?
    {
        copied = copy_unless_leader_fails(leader, snapshot, sibling, &opened, &peers, options)?;
    }
    let (mut follower, lock) = match copied {
        Some(follower) => (follower, Some(opened.lock)),
        None => {
            if let Some(facts) = &mut peers.leader {
                facts.baseline = baseline.cloned();
            }
            let Pass { context, report, lock, .. } = Pass::archive(opened, source, peers, options)?;
            (Follower { sibling: sibling.clone(), chunks: context.chunks.clone(), report, _lock: None }, lock)
        }
    };
    follower.report.has_other_key = follower.chunks.writer.key() != context.writer().key();
    if options.removes_local() {
        follower._lock = lock;
    }
    Ok(follower)
}

/// Whether the leader's history leads from the follower's latest snapshot to this one. Then every change between the
/// two has passed the leader's guards, and the leader has carried forward all that the follower would.
fn descends_from(leader: &Leader, snapshot: &StoredSnapshot, latest: Option<&StoredSnapshot>) -> bool {
    let Some(latest) = latest else { return true };
    if leader.purged.contains(&latest.name) {
        return latest.name < snapshot.name;
    }
    // `copy` can put snapshots into a history that its later ones were not built on, so only the links count.
    let mut ancestor = snapshot;
    for _ in 0..leader.history.snapshots.len() {
        let is_twin = ancestor.holds_same_as(latest) && latest.name < snapshot.name;
        if ancestor.name == latest.name || is_twin {
            return true;
        }
        let Some(previous) = ancestor.origin().and_then(|origin| origin.previous.as_ref()) else { return false };
        match leader.history.named(previous) {
            Some(earlier) => ancestor = earlier,
            // The link has been purged, so the order of the names is all that is left.
            None => return leader.history.named(&latest.name).is_some() && latest.name <= *previous,
        }
    }
    false
}

fn may_copy(
    leader: &Leader,
    snapshot: &StoredSnapshot,
    follower: &Lock,
    history: &History,
    options: &Options,
) -> Result<bool> {
    let source = leader.pass.context.writer();
    let is_free = source.folder().is_some() && source.key() == follower.key();
    // The follower may still hold what an incomplete snapshot lacks, such as the content of a lone pointer.
    let is_whole = leader.pass.report.complete && leader.pass.report.possibly_damaged == 0;
    // One that has been forgotten there does not come back under its old name.
    let is_forgotten = history.named(&snapshot.name).is_some_and(|copy| !copy.is_live())
        || trash::read_purged_list(follower).is_ok_and(|purged| purged.contains(&snapshot.name));
    // These have more to do than a copy does: announce the index to Arius, name what is lost for good, and pin the
    // snapshot with the good bytes of a damaged file.
    let needs_own_run = follower.settings.shared
        || losses::read(follower, &options.job)?.is_some()
        || follower.state.has_silent_change(&options.job)?;
    Ok(is_free && is_whole && !is_forgotten && !needs_own_run && !options.dry_run)
}

/// `None` if the leader cannot give all that is needed. The source may.
fn copy_unless_leader_fails(
    leader: &Leader,
    snapshot: &StoredSnapshot,
    sibling: &Sibling,
    opened: &Opened,
    peers: &Peers,
    options: &Options,
) -> Result<Option<Follower>> {
    let error = match copy(leader, snapshot, sibling, opened, peers, options) {
        Err(error) => error,
        copied => return copied,
    };
    // This fails if it was the follower that failed.
    opened.lock.wait_for_uploads()?;
    let may_be_leader =
        matches!(&error, Error::Store(error) if matches!(error.kind, ErrorKind::NoContainer | ErrorKind::Other));
    if !may_be_leader {
        return Err(error);
    }
    opened.lock.monitor.notice(format!("cannot copy from {} to {}: {error}", leader.sibling.name, sibling.name));
    Ok(None)
}

fn copy(
    leader: &Leader,
    snapshot: &StoredSnapshot,
    sibling: &Sibling,
    opened: &Opened,
    peers: &Peers,
    options: &Options,
) -> Result<Option<Follower>> {
    let writer = &opened.lock;
    let checked = pass::open_chunk_writer(writer, peers, options)?;
    heal(&checked, &peers.donors)?;
    let chunks = checked.chunks;
    // If this ends in an archive from the source, that must find what has been healed.
    chunks.save_index()?;
    health::forget_replaced_suspects(&chunks)?;

    writer.monitor.begin("copying");
    let source = &leader.pass.context.chunks;
    let transfer = Transfer::new(&source.writer, &source.index, &chunks);
    let survey = transfer.want_all_under([snapshot.snapshot.root_hash])?;
    if survey.has_split_files && writer.why_no_splitting().is_some() {
        return Ok(None);
    }
    // An upload this long may take days. From the source it makes partial snapshots, and needs no disk to stay.
    if writer.profile.remote && transfer.wanted_bytes() > MAX_REMOTE_COPY_BYTES {
        return Ok(None);
    }
    for damage in transfer.copy_what_is_online()?.values() {
        writer.monitor.notice(format!("in {}, {damage}; the next run stores it again", leader.sibling.name));
    }
    writer.monitor.begin("saving");
    let published = transfer.publish(&[snapshot], &leader.history, &History::load_with_trash(writer)?)?;
    if let Some((_, obstacle)) = published.obstacles.first() {
        tracing::info!(%obstacle, "the leader's snapshot cannot be copied");
        return Ok(None);
    }

    let mut report = Report::of_copy(&leader.pass.report, published.names.into_iter().next(), &leader.sibling.name);
    report.count_uploads(&chunks, published.blobs_stored);
    report.from_siblings = peers.donors.taken();
    opened.describe_in(&mut report, options);
    Ok(Some(Follower { sibling: sibling.clone(), chunks, report, _lock: None }))
}
