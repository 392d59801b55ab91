//! The web interface: pages that are rendered on the server, from templates and assets inside the binary.
//!
//! Every request passes `guard.rs`, and is then answered by a plain function in `pages/`, on a thread that may block.

mod app;
mod assets;
mod attempts;
mod backup;
mod dry_run;
mod error;
mod guard;
mod links;
mod login;
mod pages;
mod progress;
mod request;
mod routes;
mod stored;
mod stream;
mod thumbnail;
mod words;
mod zip;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::clock::{Clock, Stop};
use crate::manifest::Manifest;
use crate::runner::FrontEnd;
use crate::runner::watch::RemoteControl;
use app::App;

const MAX_PAGES_AT_ONCE: usize = 64;

pub(crate) struct Options {
    pub(crate) manifest: Manifest,
    pub(crate) listen: SocketAddr,
    pub(crate) clock: Clock,
    pub(crate) stop: Stop,
    /// Takes the server's notices, and words the steps' reports.
    pub(crate) console: Arc<dyn FrontEnd>,
    /// Setting this makes the watcher read the manifest again.
    pub(crate) reload: Arc<AtomicBool>,
}

/// Serves the pages until it is dropped.
pub(crate) struct Server {
    app: Arc<App>,
    address: SocketAddr,
    /// It is not the stores' runtime, so that uploads cannot keep a page waiting.
    runtime: Option<Runtime>,
}

impl Server {
    pub(crate) fn start(options: Options) -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).max_blocking_threads(MAX_PAGES_AT_ONCE).enable_all().build()?;
        let bound = runtime.block_on(TcpListener::bind(options.listen));
        let listener = bound.with_context(|| format!("cannot listen on {}", options.listen))?;
        let address = listener.local_addr()?;
        let app = Arc::new(App::new(options, address.port())?);

        // Without this, the small writes of a streamed page would wait for each other's acknowledgements.
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let service = routes::router(app.clone()).into_make_service_with_connect_info::<SocketAddr>();
        runtime.spawn(async move { axum::serve(listener, service).await });
        Ok(Self { app, address, runtime: Some(runtime) })
    }

    /// Where to point a browser. Without a password, this link is the login.
    pub(crate) fn link(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        match self.app.login.token() {
            Some(token) => format!("http://{address}/login?token={}", token.expose()),
            None => format!("http://{address}/"),
        }
    }

    pub(crate) fn remote_control(&self) -> &RemoteControl {
        &self.app.remote_control
    }

    pub(crate) fn use_manifest(&self, manifest: &Manifest) {
        self.app.use_manifest(manifest.clone());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.app.stop.request();
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
        self.app.restores.join();
    }
}
