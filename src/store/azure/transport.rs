//! Carries the SDK's requests over our own transport.

use std::sync::Arc;

use azure_core::error::{Error, ErrorKind};
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, Body, ClientOptions, HttpClient, Request, RetryOptions};
use futures::TryStreamExt;

use crate::store::http::{self, Transport, TransportError};

/// SDK options that use `transport`, and leave retrying to the store's wrapper.
pub(super) fn sdk_options(transport: Transport) -> ClientOptions {
    let transport = azure_core::http::Transport::new(Arc::new(transport));
    ClientOptions { transport: Some(transport), retry: RetryOptions::none(), ..Default::default() }
}

#[async_trait::async_trait]
impl HttpClient for Transport {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let response = self.send(convert(request)?).await.map_err(sdk_error)?;
        let mut headers = Headers::new();
        for (name, value) in response.headers() {
            let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
            headers.insert(name.as_str().to_owned(), value);
        }
        let status = response.status().as_u16().into();
        let body = self.body_of(response).map_err(sdk_error);
        Ok(AsyncRawResponse::new(status, headers, Box::pin(body)))
    }
}

fn convert(request: &Request) -> azure_core::Result<http::Request> {
    let Body::Bytes(body) = request.body() else {
        return Err(Error::with_message(ErrorKind::Other, "streamed request bodies are not supported"));
    };
    let headers = request.headers().iter().map(|(name, value)| (name.as_str().to_owned(), value.as_str().to_owned()));
    Ok(http::Request {
        method: request.method().as_str().parse().map_err(|error| Error::new(ErrorKind::Other, error))?,
        url: request.url().clone(),
        headers: headers.collect(),
        body: body.clone(),
        // Only fenced requests give the server a timeout.
        is_fenced: request.url().query_pairs().any(|(name, _)| name == "timeout"),
    })
}

fn sdk_error(error: TransportError) -> Error {
    let kind = match error {
        TransportError::Unformed(_) => ErrorKind::Other,
        TransportError::Unconnected(_) => ErrorKind::Connection,
        TransportError::Broken(_) | TransportError::Silent(_) => ErrorKind::Io,
    };
    Error::with_message(kind, error.to_string())
}
