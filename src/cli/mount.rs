//! The `mount` command.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::json;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::target::TargetArguments;
use crate::monitor::printable;
use crate::mount::{self, Mount};
use crate::platform::signals;
use crate::repository::snapshots::SnapshotChoice;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    target: TargetArguments,
    /// An empty folder to mount at. It is created if need be
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

pub(super) fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    let target = arguments.target.resolve_cheapest(context, &SnapshotChoice::from("latest"))?;
    let shown = printable(arguments.folder.as_os_str().as_encoded_bytes());
    let folder = std::path::absolute(&arguments.folder)?;
    if let Some(job) = target.job_that_archives(&folder) {
        return Err(CommandError::Usage(format!(
            "{shown} lies in the source of job {}, which would archive every snapshot again; \
             mount elsewhere, or add it to the job's `exclude`",
            job.name
        )));
    }
    let repository = target.repository(context.stop())?;
    let options = mount::Options { job: arguments.target.job.clone(), folder };
    let has_hung_up = signals::hangup_flag()?;
    let mount = Mount::new(&repository, &options, &context.monitor())?;
    let announced =
        context.output.document(&json!({ "mounted": shown }), &format!("mounted at {shown}; Ctrl-C unmounts it"));

    while announced.is_ok() && !mount.has_ended() && !has_hung_up.load(Relaxed) {
        if context.stop().sleep(POLL_INTERVAL).is_err() {
            break;
        }
    }
    // This ends the downloads and the reads that are under way, so that the unmount need not wait for them.
    context.stop().request();
    mount.unmount()?;
    announced?;
    Ok(Exit::Done)
}
