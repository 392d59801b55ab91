//! Tells a Healthchecks-style service that a job began and how it ended. The URL is a secret.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use url::Url;

use crate::clock::Stop;
use crate::journal::Outcome;
use crate::manifest::Job;
use crate::store::{self, RUNTIME};

const TIME_TO_ANSWER: Duration = Duration::from_secs(5);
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

    /// A run that was skipped or put off says nothing, so the service raises its alarm if that goes on.
    pub fn ended(&self, outcome: Outcome, stop: &Stop) -> Result<()> {
        match outcome {
            Outcome::Done => self.send(None, &PAUSES, stop),
            Outcome::Failed | Outcome::Incomplete => self.send(Some("fail"), &PAUSES, stop),
            _ => Ok(()),
        }
    }

    fn send(&self, suffix: Option<&str>, pauses: &[Duration], stop: &Stop) -> Result<()> {
        let mut url = self.url.clone();
        if let (Some(suffix), Ok(mut segments)) = (suffix, url.path_segments_mut()) {
            segments.pop_if_empty().push(suffix);
        }
        let mut pauses = pauses.iter();
        loop {
            let cause = match RUNTIME.block_on(async { self.client.get(url.clone()).send().await }) {
                Ok(response) if response.status().is_success() => return Ok(()),
                Ok(response) => anyhow!("the service answered {}", response.status()),
                Err(error) => anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause()),
            };
            if pauses.next().is_none_or(|pause| stop.sleep(*pause).is_err()) {
                return Err(cause.context("the ping failed"));
            }
        }
    }
}
