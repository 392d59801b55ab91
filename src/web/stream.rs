//! A response's body that a thread writes while the browser reads it.

use std::io::{self, Write};

use askama::Template;
use axum::body::{Body, Bytes};
use axum::response::{Html, IntoResponse, Response};
use tokio::sync::mpsc;

use super::error::{PageError, Result};
use super::request::Request;

/// With pieces of at most a megabyte, this bounds the memory of a download.
const QUEUED_PIECES: usize = 4;
/// Where a template's streamed rows go. Escaping keeps users' text from spelling it.
const ROWS: &str = "<!-- rows -->";

enum Message {
    Piece(Bytes),
    End,
}

/// Writing blocks while the browser is behind, and fails once it has gone.
pub(super) struct BodyWriter {
    sender: mpsc::Sender<Message>,
}

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.sender.blocking_send(Message::Piece(Bytes::copy_from_slice(bytes)));
        sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl BodyWriter {
    pub(super) fn send(&mut self, template: &impl Template) -> Result<()> {
        Ok(self.write_all(template.render()?.as_bytes())?)
    }
}

/// Unless `produce` succeeds, the connection is broken off, so that no browser takes a part for the whole.
pub(super) fn body(
    request: &Request,
    produce: impl FnOnce(&Request, &mut BodyWriter) -> Result<()> + Send + 'static,
) -> Result<Body> {
    let (request, stopper) = request.detached();
    let (sender, mut receiver) = mpsc::channel(QUEUED_PIECES);
    std::thread::Builder::new().spawn(move || {
        let mut writer = BodyWriter { sender };
        match produce(&request, &mut writer) {
            Ok(()) => drop(writer.sender.blocking_send(Message::End)),
            Err(_) if writer.sender.is_closed() => {}
            Err(error) => request.app.notice(format!("a download was broken off: {}", error.message)),
        }
    })?;
    Ok(Body::from_stream(futures::stream::poll_fn(move |context| {
        // The work stops when the body is dropped.
        let _ = &stopper;
        receiver.poll_recv(context).map(|message| match message {
            Some(Message::Piece(bytes)) => Some(Ok(bytes)),
            Some(Message::End) => None,
            None => Some(Err(io::Error::other("the body is incomplete"))),
        })
    })))
}

/// Sends the page as far as its rows at once, then what `rows` writes, and then the rest.
pub(super) fn page_with_rows(
    request: &Request,
    template: &impl Template,
    rows: impl FnOnce(&Request, &mut BodyWriter) -> Result<()> + Send + 'static,
) -> Result<Response> {
    let page = template.render()?;
    let body = body(request, move |request, out| {
        let (start, end) = page.split_once(ROWS).ok_or_else(|| PageError::failed("the page has no place for rows"))?;
        out.write_all(start.as_bytes())?;
        rows(request, out)?;
        Ok(out.write_all(end.as_bytes())?)
    })?;
    // Without this header, nginx would hold the rows back.
    Ok(([("x-accel-buffering", "no")], Html(body)).into_response())
}
