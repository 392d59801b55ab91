//! A manifest as it is written. The comments on the fields become the descriptions in the JSON Schema.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Step;
use super::values::{Rate, Share, ShortOr, Shorthand, Text};
use crate::cost::Tier;
use crate::schedule::Schedule;
use crate::store::Login;

/// Where arius-run archives to, and what it archives there.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[schemars(title = "arius-run manifest", extend("required" = ["repository"]))]
pub struct Document {
    /// The folder for the journal and caches. Default: /var/lib/arius-run for root, else the XDG state folder.
    pub state_dir: Option<String>,
    /// The name that snapshots record for this machine. Default: the host name.
    pub host: Option<String>,
    /// A Prometheus textfile, rewritten after every run.
    pub metrics_file: Option<String>,
    /// The repositories, by name.
    #[serde(default)]
    pub repository: BTreeMap<String, Repository>,
    /// The jobs, by name. A job's name is its identity in its repository.
    #[serde(default)]
    pub job: BTreeMap<String, Job>,
}

/// A local folder (`path`) or an Azure container (`container`).
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, expecting = "a table such as [repository.NAME]")]
pub struct Repository {
    /// A local folder. Its parent is never created.
    pub path: Option<String>,
    /// Skip this folder's jobs while its disk is absent. Default: false.
    pub removable: Option<bool>,
    /// The Azure storage account.
    pub account: Option<String>,
    /// The blob container.
    pub container: Option<String>,
    /// The account's URL, in place of https://ACCOUNT.blob.core.windows.net.
    pub endpoint: Option<String>,
    /// The account key.
    pub key: Option<ShortOr<Secret>>,
    /// A shared access signature.
    pub sas: Option<ShortOr<Secret>>,
    /// An Azure Storage connection string.
    pub connection_string: Option<ShortOr<Secret>>,
    /// Sign in with Microsoft Entra ID, using the standard AZURE_* variables.
    pub login: Option<Text<Login>>,
    /// The passphrase or the recovery key. Required unless `encrypt` is false.
    pub passphrase: Option<ShortOr<Secret>>,
    /// Set to false to store everything unencrypted.
    pub encrypt: Option<bool>,
    /// The Azure tier of new chunks. Default: archive.
    pub tier: Option<Text<Tier>>,
    /// The online tier of rehydrated copies. Default: hot.
    pub rehydrate_to: Option<Text<Tier>>,
    /// The Azure region whose built-in prices estimates use. Default: westeurope.
    pub region: Option<String>,
    /// Prices that replace the region's.
    pub prices: Option<Prices>,
    /// The zstd level.
    #[schemars(range(min = 1, max = 19))]
    pub compression: Option<i32>,
    /// Smaller files are bundled into tars. At most "64MiB". Default: "16MiB".
    pub bundle_below: Option<Text<ByteSize>>,
    /// Also write one small blob for each bundled file, as Arius does. Default: false.
    pub thin_chunks: Option<bool>,
    /// Arius itself also writes here. Default: true where Arius was here first.
    pub shared_with_arius: Option<bool>,
    /// How long an expired snapshot stays restorable. Default: "14d".
    pub trash_for: Option<Text<Duration>>,
    /// How long to wait for another writer's lock. Default: "1m".
    pub lock_wait: Option<Text<Duration>>,
    /// A rate such as "1.5MB/s", or a timetable.
    pub upload_limit: Option<ShortOr<Timetable>>,
    /// A rate such as "1.5MB/s", or a timetable.
    pub download_limit: Option<ShortOr<Timetable>>,
}

/// One folder, archived into one repository.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, expecting = "a table such as [job.NAME]")]
pub struct Job {
    /// The folder to archive.
    pub source: String,
    /// The name of a repository in this manifest.
    pub repository: String,
    /// What a run does, in order. Default: ["archive"].
    pub steps: Option<Vec<Text<Step>>>,
    /// Five-field cron in local time, or hourly, daily, weekly or monthly.
    pub schedule: Option<Text<Schedule>>,
    /// Archive on change, under `arius-run watch`. Default: false.
    pub watch: Option<ShortOr<Watch>>,
    /// Do not read files that look unchanged. Default: false.
    pub fast_hash: Option<bool>,
    /// Every file is read in full at least this often. Default: "90d".
    pub rehash_after: Option<Text<Duration>>,
    /// Write a pointer file beside each archived file. Default: false.
    pub write_pointers: Option<bool>,
    /// Delete each file once it is archived, and leave its pointer. Default: false.
    pub remove_local: Option<bool>,
    /// Delete only files that were left alone this long. Default: "10m".
    pub remove_after: Option<Text<Duration>>,
    /// Patterns to leave out, in gitignore syntax.
    pub exclude: Option<Vec<String>>,
    /// Leave out NAS thumbnails and desktop litter. Default: true.
    pub default_excludes: Option<bool>,
    /// Leave out everything that is mounted inside the source. Default: false.
    pub one_file_system: Option<bool>,
    /// The snapshots that the cleanup step keeps. Default: all.
    pub keep: Option<Keep>,
    /// Refuse a snapshot that has lost more than this share of its files. Default: "50%".
    pub max_shrink: Option<Text<Share>>,
    /// Stop cleanly after this long, and carry on next time.
    pub timeout: Option<Text<Duration>>,
    /// A program and its arguments, run first. If it fails, the job stops.
    pub before: Option<Vec<String>>,
    /// A program and its arguments, run after the steps, however they ended.
    pub after: Option<Vec<String>>,
    /// A program and its arguments, run last if the job failed or was incomplete.
    pub on_failure: Option<Vec<String>>,
    /// A Healthchecks-style URL.
    pub ping: Option<ShortOr<Secret>>,
}

/// Where a secret comes from.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct Secret {
    /// The name of an environment variable.
    pub env: Option<String>,
    /// A file that holds it.
    pub file: Option<String>,
    /// A program that prints it, and its arguments.
    pub command: Option<Vec<String>>,
    /// The name of a systemd credential.
    pub credential: Option<String>,
}

impl Shorthand for Secret {
    type Short = String;
    const EXPECTED: &'static str = "text in quotes, or a table with `env`, `file`, `command` or `credential`";
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Watch {
    /// How long the source must be quiet before a run. Default: "10s".
    pub settle: Option<Text<Duration>>,
    /// The least time between the starts of two runs. Default: "5m".
    pub min_interval: Option<Text<Duration>>,
}

impl Shorthand for Watch {
    type Short = bool;
    const EXPECTED: &'static str = "true, false, or a table with `settle` and `min-interval`";
}

/// The rate from each local time on, such as { "08:00" = "500kB/s", "23:00" = "off" }.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Timetable(pub BTreeMap<String, Text<Rate>>);

impl Shorthand for Timetable {
    type Short = Text<Rate>;
    const EXPECTED: &'static str = "a rate such as \"1.5MB/s\", or a table of times and rates";
}

/// How many of the newest snapshots to keep, and for how many hours, days, weeks, months and years to keep one each.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { daily = 7, monthly = 12 }")]
pub struct Keep {
    pub last: Option<u32>,
    pub hourly: Option<u32>,
    pub daily: Option<u32>,
    pub weekly: Option<u32>,
    pub monthly: Option<u32>,
    pub yearly: Option<u32>,
}

/// In EUR.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, expecting = "a table of prices")]
pub struct Prices {
    pub hot: Option<TierPrices>,
    pub cool: Option<TierPrices>,
    pub cold: Option<TierPrices>,
    pub archive: Option<TierPrices>,
    /// Per 10,000 reads from Archive at high priority.
    pub high_priority_read: Option<f64>,
    /// Per GiB from Archive at high priority.
    pub high_priority_retrieval: Option<f64>,
    /// Per GiB downloaded.
    pub egress: Option<f64>,
}

/// In EUR.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table of prices")]
pub struct TierPrices {
    /// Per GiB and month.
    pub storage: Option<f64>,
    /// Per 10,000 writes.
    pub write: Option<f64>,
    /// Per 10,000 reads.
    pub read: Option<f64>,
    /// Per GiB read.
    pub retrieval: Option<f64>,
}
