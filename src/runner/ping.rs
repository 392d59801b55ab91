//! Tells a Healthchecks-style service that a job began and how it ended. The URL is a secret.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use url::Url;

use crate::clock::Stop;
use crate::manifest::Job;
use crate::store::{self, RUNTIME};

const TIME_TO_ANSWER: Duration = Duration::from_secs(5);
const LONGEST_BODY: usize = 1024;
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];

pub(super) struct Check {
    url: Url,
    client: reqwest::Client,
}

impl Check {
    pub fn of(job: &Job, stop: &Stop) -> Result<Option<Self>> {
        let Some(source) = &job.ping else { return Ok(None) };
        let url = source.fetch(stop).and_then(|secret| Job::ping_url(&secret)).context("cannot get the ping URL")?;
        let client = store::http_client().timeout(TIME_TO_ANSWER).build().context("cannot ping")?;
        Ok(Some(Self { url, client }))
    }

    pub fn started(&self, stop: &Stop) -> Result<()> {
        self.send(Some("start"), &[], stop)
    }

    pub fn succeeded(&self, stop: &Stop) -> Result<()> {
        self.send(None, &PAUSES, stop)
    }

    pub fn failed(&self, stop: &Stop) -> Result<()> {
        self.send(Some("fail"), &PAUSES, stop)
    }

    fn send(&self, suffix: Option<&str>, pauses: &[Duration], stop: &Stop) -> Result<()> {
        let mut url = self.url.clone();
        if let (Some(suffix), Ok(mut segments)) = (suffix, url.path_segments_mut()) {
            segments.pop_if_empty().push(suffix);
        }
        let mut pauses = pauses.iter();
        loop {
            let cause = match RUNTIME.block_on(async { self.client.get(url.clone()).send().await }) {
                Ok(response) if response.status().is_success() => {
                    let body = RUNTIME.block_on(start_of_body(response));
                    return match refusal(&body) {
                        None => Ok(()),
                        Some(reason) => Err(anyhow!("the ping failed: the service ignored it ({reason})")),
                    };
                }
                Ok(response) => anyhow!("the service answered {}", response.status()),
                Err(error) => anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause()),
            };
            if pauses.next().is_none_or(|pause| stop.sleep(*pause).is_err()) {
                return Err(cause.context("the ping failed"));
            }
        }
    }
}

async fn start_of_body(mut response: reqwest::Response) -> String {
    let mut body = Vec::new();
    while body.len() < LONGEST_BODY {
        let Ok(Some(part)) = response.chunk().await else { break };
        body.extend_from_slice(&part);
    }
    String::from_utf8_lossy(&body).into_owned()
}

/// Some services answer 200 to a ping that they drop. The reason is in our own words, as theirs may repeat the URL.
fn refusal(body: &str) -> Option<&'static str> {
    match body.trim() {
        "OK (not found)" => Some("not found: it knows no check at this URL"),
        "OK (rate limited)" => Some("rate limited"),
        text if text.starts_with("OK (") => Some("it answered OK with a reservation"),
        text => {
            let answer: serde_json::Value = serde_json::from_str(text).ok()?;
            if answer["ok"] == false { Some("it answered that it is not ok") } else { None }
        }
    }
}
