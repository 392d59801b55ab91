//! Sends requests for blocking callers, and reads their answers.

use std::pin::pin;
use std::sync::Arc;

use futures::TryStreamExt;
use reqwest::Response;
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;

use super::S3Client;
use super::failure::{Failure, Refusal, incomplete, transport_error};
use super::request::Request;
use crate::clock::Stop;
use crate::store::http::{self, Transport};
use crate::store::{Error, ErrorKind, Result};

/// A page of a thousand of the longest keys has under 2 MiB.
const MAX_ANSWER_BYTES: usize = 16 << 20;

/// Makes the requests of one operation.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) client: Arc<S3Client>,
    pub(super) transport: Transport,
    pub(super) stop: Stop,
}

/// The whole of an answer that is not a download.
pub(super) struct Answer {
    subject: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

impl Answer {
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        quick_xml::de::from_reader(&self.body[..]).map_err(|_| incomplete(&self.subject))
    }
}

impl Caller {
    /// The same with a stop signal of its own, for requests that tidy up after a stop.
    pub(super) fn detached(&self) -> Self {
        Self { stop: Stop::default(), ..self.clone() }
    }

    pub(super) fn send(&self, request: Request) -> Result<Answer, Failure> {
        self.send_while(request, || Ok(()))
    }

    /// The request starts, and goes on, only while `guard` succeeds.
    pub(super) fn send_while(&self, request: Request, guard: impl Fn() -> Result<()>) -> Result<Answer, Failure> {
        let response = self.start_while(&request, &guard)?;
        let headers = response.headers().clone();
        let body = http::wait_while(&self.stop, guard, self.collect(&request.subject, response))??;
        // S3 can find a failure only after it has sent the status.
        if let Some(refusal) = Refusal::in_body(&body) {
            return Err(refusal.explain(&self.client, &request, 200, &headers));
        }
        Ok(Answer { subject: request.subject, headers, body })
    }

    /// Leaves the body of a successful answer unread.
    pub(super) fn start(&self, request: &Request) -> Result<Response, Failure> {
        self.start_while(request, || Ok(()))
    }

    fn start_while(&self, request: &Request, guard: impl Fn() -> Result<()>) -> Result<Response, Failure> {
        let sent = http::wait_while(&self.stop, &guard, self.transport.send(self.client.sign(request)?))?;
        let response = sent.map_err(|error| transport_error(&request.subject, &error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let headers = response.headers().clone();
        let body = http::wait_while(&self.stop, guard, self.collect(&request.subject, response))??;
        let refusal = Refusal::in_body(&body).unwrap_or_default();
        Err(refusal.explain(&self.client, request, status.as_u16(), &headers))
    }

    async fn collect(&self, subject: &str, response: Response) -> Result<Vec<u8>> {
        let mut pieces = pin!(self.transport.body_of(response));
        let mut body = Vec::new();
        while let Some(piece) = pieces.try_next().await.map_err(|error| transport_error(subject, &error))? {
            body.extend_from_slice(&piece);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(Error::new(ErrorKind::Other, subject, "the answer is too long; check the endpoint"));
            }
        }
        Ok(body)
    }
}
