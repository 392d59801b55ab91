//! One attempt at an order: the restore step, with the options that the order stands for.

use std::time::Duration;

use super::{Destination, Order, order};
use crate::manifest::{FromText, Job};
use crate::monitor::Monitor;
use crate::platform::{self, FileTime};
use crate::repository::{Error, Result, refuse};
use crate::runner::{OpenManifest, get};
use crate::steps::restore::{self, Consent, ConsentAnswer, Quote, Report, Target};

/// What the order would restore, and what that would cost. It changes nothing.
pub(crate) fn preview(open: &OpenManifest, order: &Order, monitor: &Monitor) -> Result<Report> {
    let options = restore::Options { dry_run: true, ..options(open, order)? };
    run(open, order, &options, &|_| ConsentAnswer::Accepted, monitor)
}

pub(super) fn carry_out(
    open: &OpenManifest,
    order: &Order,
    ordered_at: FileTime,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let options = restore::Options { overwrite_agreed_at: Some(ordered_at), ..options(open, order)? };
    // It was made with the order. The step would make it again, and with it a source whose disk is not mounted.
    if let Target::Folder(folder) = &options.target
        && !folder.exists()
    {
        refuse!("the folder {} is gone; its disk may not be mounted", folder.display());
    }
    run(open, order, &options, consent, monitor)
}

/// Whether some of the content will come only after a rehydration.
pub(crate) fn needs_waiting(quote: &Quote) -> bool {
    quote.archived.count + quote.rehydrating.count > 0
}

pub(super) fn job_of<'a>(open: &'a OpenManifest, order: &Order) -> Result<&'a Job> {
    open.manifest.job(&order.job).map_err(|error| Error::Refused(error.to_string()))
}

fn run(
    open: &OpenManifest,
    order: &Order,
    options: &restore::Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let spec = open.manifest.repository(&order.repository).map_err(|error| Error::Refused(error.to_string()))?;
    let repository = open
        .repository_with_fallbacks(job_of(open, order)?, spec, &monitor.stop)
        .map_err(|error| Error::Refused(error.message().to_owned()))?;
    restore::run(&repository, options, consent, monitor)
}

fn options(open: &OpenManifest, order: &Order) -> Result<restore::Options> {
    let job = job_of(open, order)?;
    // To the step, no path at all means everything.
    let is_everything = order.paths.iter().any(|path| path.is_root());
    let paths = order.paths.iter().filter(|_| !is_everything).map(|path| platform::os_path(path).into_owned());
    let keep = Duration::from_text(get::DEFAULT_KEEP).map_err(Error::Local)?;
    let mut options = get::options(job, order.snapshot.as_str().into(), paths.collect(), keep);
    options.priority = order.priority;
    match &order.destination {
        Destination::InPlace => {}
        Destination::Replacing => {
            order::refuse_replacing_own_files(&open.manifest, job, &order.paths)?;
            options.overwrite = true;
        }
        Destination::NewFolder { name } => {
            options.target = Target::Folder(order::new_folder(&open.manifest, job, name)?);
            options.write_pointers = false;
        }
    }
    Ok(options)
}
