//! The second parallel stage: read and hash the files that need it, and store every new content.

mod read_ahead;

use std::collections::VecDeque;
use std::sync::Arc;

use super::context::RunContext;
use super::file_reader;
use super::grouping::{self, Group, Groups};
use super::pack::GroupPacker;
use super::stages::{Batch, Examined, Ingested};
use crate::parallel::OrderedMap;
use crate::repository::Result;
use read_ahead::ReadAhead;

/// Reads ahead as far as a budget of memory allows.
pub(super) fn batches(
    context: &Arc<RunContext>,
    examined: impl Iterator<Item = Result<Batch<Examined>>>,
) -> impl Iterator<Item = Result<Batch<Ingested>>> {
    let groups = Groups::new(context, examined);
    let context = context.clone();
    let ingest = move |group: Result<Group>| ingest_group(&context, group?);
    // A group can take long, and must not keep the next entries from being examined.
    OrderedMap::new(groups, grouping::budget(), ingest).on_own_threads()
}

fn ingest_group(context: &RunContext, group: Group) -> Result<Batch<Ingested>> {
    let mut packer = GroupPacker::new(&context.packer, group.threads, group.ticket);
    let mut items = Vec::with_capacity(group.batch.items.len());
    let mut remaining = VecDeque::from(group.batch.items);
    let mut read_ahead = ReadAhead::new();
    while let Some((location, examined)) = remaining.pop_front() {
        let ingested = match examined {
            Examined::Done(ingested) => ingested,
            Examined::Unread(file) => file_reader::ingest(context, &location, *file, &mut packer)?,
        };
        items.push((location, ingested));
        read_ahead.advance(&remaining);
    }
    packer.finish()?;
    Ok(Batch { items, stale_rows: group.batch.stale_rows })
}
