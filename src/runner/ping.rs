//! Tells a Healthchecks-style service that a job began and how it ended. The URL is a secret.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use url::Url;

use crate::clock::Stop;
use crate::manifest::Job;
use crate::store::{self, RUNTIME};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 1024;
/// The pause before each retry.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];

pub(super) struct Pinger {
    url: Url,
    client: reqwest::Client,
}

/// What some services answer in JSON.
#[derive(Deserialize)]
struct JsonAnswer {
    ok: bool,
}

impl Pinger {
    /// Returns `None` for a job without `ping`.
    pub(super) fn for_job(job: &Job, stop: &Stop) -> Result<Option<Self>> {
        let Some(source) = &job.ping else { return Ok(None) };
        let secret = source.fetch(stop).context("cannot get the ping URL")?;
        let url = Job::ping_url(&secret).context("cannot get the ping URL")?;
        let client = store::build_http_client(|builder| builder.timeout(TIMEOUT)).context("cannot ping")?;
        Ok(Some(Self { url, client }))
    }

    /// This ping is not retried, so that a service that is down does not hold up the job.
    pub(super) fn started(&self, stop: &Stop) -> Result<()> {
        tracing::debug!("pinging the start");
        self.send(&self.url_ending_in("start"), &[], stop)
    }

    pub(super) fn succeeded(&self, stop: &Stop) -> Result<()> {
        tracing::debug!("pinging the success");
        self.send(&self.url, &RETRY_PAUSES, stop)
    }

    pub(super) fn failed(&self, stop: &Stop) -> Result<()> {
        tracing::debug!("pinging the failure");
        self.send(&self.url_ending_in("fail"), &RETRY_PAUSES, stop)
    }

    fn url_ending_in(&self, segment: &str) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push(segment);
        }
        url
    }

    fn send(&self, url: &Url, retry_pauses: &[Duration], stop: &Stop) -> Result<()> {
        let mut answer = RUNTIME.block_on(self.get(url));
        for pause in retry_pauses {
            if answer.is_ok() || stop.sleep(*pause).is_err() {
                break;
            }
            answer = RUNTIME.block_on(self.get(url));
        }
        let body = answer.context("the ping failed")?;
        if let Some(reason) = reason_for_ignoring(&body) {
            bail!("the ping failed: the service ignored it ({reason})");
        }
        Ok(())
    }

    /// Returns the start of the answer's body. No error holds the URL.
    async fn get(&self, url: &Url) -> Result<String> {
        let mut response = match self.client.get(url.clone()).send().await {
            Ok(response) => response,
            Err(error) => bail!("{}", anyhow!(error.without_url()).root_cause()),
        };
        if !response.status().is_success() {
            bail!("the service answered {}", response.status());
        }
        let mut body = Vec::new();
        while body.len() < MAX_BODY_BYTES {
            let Ok(Some(part)) = response.chunk().await else { break };
            body.extend_from_slice(&part);
        }
        Ok(String::from_utf8_lossy(&body).into_owned())
    }
}

/// Some services answer 200 to a ping that they drop. The reason is in our own words, as theirs may repeat the URL.
fn reason_for_ignoring(body: &str) -> Option<&'static str> {
    match body.trim() {
        "OK (not found)" => Some("not found: it knows no check at this URL"),
        "OK (rate limited)" => Some("rate limited"),
        text if text.starts_with("OK (") => Some("it answered OK with a reservation"),
        text if text.starts_with('{') => {
            let answer: JsonAnswer = serde_json::from_str(text).ok()?;
            if answer.ok { None } else { Some("it answered that it is not ok") }
        }
        _ => None,
    }
}
