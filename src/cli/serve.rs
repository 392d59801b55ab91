//! `serve`: all that `watch` does, and the web interface.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde_json::json;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::run::report_unattended_run;
use crate::manifest::{FromText, Manifest};
use crate::platform::signals;
use crate::runner::watch::Watcher;
use crate::web::{self, Server};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The manifest
    #[arg(value_hint = clap::ValueHint::FilePath)]
    plan: PathBuf,
    /// The IP address and port of the pages [default: `listen` in the manifest, or 127.0.0.1:9797]
    #[arg(long, value_name = "ADDRESS", value_parser = SocketAddr::from_text)]
    listen: Option<SocketAddr>,
}

pub(super) fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    let manifest = Manifest::load(&arguments.plan)?;
    let settings = manifest.web.clone().unwrap_or_default();
    let listen = arguments.listen.unwrap_or(settings.listen);
    settings.check_address(listen).map_err(CommandError::Usage)?;
    let reload = signals::hangup_flag()?;
    let server = Server::start(web::Options {
        manifest,
        listen,
        clock: context.clock,
        stop: context.stop().clone(),
        console: context.console.clone(),
        reload: reload.clone(),
    })?;
    context.console.say(format!("The pages are at {}", server.link()));
    context.output.json_line(&json!({ "url": server.link() }))?;

    let watcher = Watcher {
        runner: &context.runner(),
        manifest_path: &arguments.plan,
        job_names: &[],
        reload: &reload,
        run_ended: &|manifest, run| report_unattended_run(context, manifest, &arguments.plan, run),
        manifest_loaded: &|manifest| server.use_manifest(manifest),
        remote_control: Some(server.remote_control()),
    };
    watcher.run()?;
    Ok(Exit::Done)
}
