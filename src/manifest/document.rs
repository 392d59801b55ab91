//! A manifest as it is written. The comments on the fields become the descriptions in the JSON Schema.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Step;
use super::compression::CompressionValue;
use super::copies::Names;
use super::values::{Rate, Share};
use super::wrappers::{Quoted, ShortOr, Shorthand};
use crate::cost::Tier;
use crate::schedule::Schedule;
use crate::store::Login;

/// Where arius-run archives to, and what it archives there.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[schemars(title = "arius-run manifest", extend("required" = ["repository"]))]
pub(super) struct Document {
    /// The folder for the journal and caches. Default: /var/lib/arius-run for root, else the XDG state folder.
    pub(super) state_dir: Option<String>,
    /// The name that snapshots record for this machine. Default: the host name.
    pub(super) host: Option<String>,
    /// A Prometheus textfile, rewritten after every run.
    pub(super) metrics_file: Option<String>,
    /// The repositories, by name.
    #[serde(default)]
    pub(super) repository: BTreeMap<String, Repository>,
    /// The jobs, by name. A job's name is its identity in its repository.
    #[serde(default)]
    pub(super) job: BTreeMap<String, Job>,
    /// The pages of `arius-run serve`.
    pub(super) web: Option<Web>,
}

/// The web interface. With this table, `arius-run systemd` writes a unit for `serve`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, expecting = "a table such as [web]")]
pub(super) struct Web {
    /// An IP address and a port. Any address but loopback needs `password`. Default: "127.0.0.1:9797".
    pub(super) listen: Option<Quoted<SocketAddr>>,
    /// The password of the pages. Without one, `serve` prints a link that logs you in.
    pub(super) password: Option<ShortOr<Secret>>,
    /// More names by which browsers reach the pages, such as that of a reverse proxy.
    pub(super) hosts: Option<Vec<String>>,
    /// The folder in which the pages make new folders to restore into. Default: the job's source.
    pub(super) restore_to: Option<String>,
}

/// A local folder (`path`), an Azure container (`container`) or an S3 bucket (`bucket`).
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, expecting = "a table such as [repository.NAME]")]
pub(super) struct Repository {
    /// A local folder. Its parent is never created.
    pub(super) path: Option<String>,
    /// Skip this folder's jobs while its disk is absent. Default: false.
    pub(super) removable: Option<bool>,
    /// How long a removable disk may stay away before a job with other copies is overdue. Default: "30d".
    pub(super) stale_after: Option<Quoted<Duration>>,
    /// The Azure storage account.
    pub(super) account: Option<String>,
    /// The blob container.
    pub(super) container: Option<String>,
    /// The S3 bucket.
    pub(super) bucket: Option<String>,
    /// The folder in the bucket that holds the repository. Default: the whole bucket.
    pub(super) prefix: Option<String>,
    /// The id of the S3 access key.
    pub(super) access_key: Option<ShortOr<Secret>>,
    /// The secret of the S3 access key.
    pub(super) secret_key: Option<ShortOr<Secret>>,
    /// The token that goes with a temporary S3 access key.
    pub(super) session_token: Option<ShortOr<Secret>>,
    /// The Azure account's URL, in place of https://ACCOUNT.blob.core.windows.net, or that of an S3 server other than AWS.
    pub(super) endpoint: Option<String>,
    /// The account key.
    pub(super) key: Option<ShortOr<Secret>>,
    /// A shared access signature.
    pub(super) sas: Option<ShortOr<Secret>>,
    /// An Azure Storage connection string.
    pub(super) connection_string: Option<ShortOr<Secret>>,
    /// Sign in with Microsoft Entra ID, using the standard AZURE_* variables.
    pub(super) login: Option<Quoted<Login>>,
    /// The passphrase or the recovery key. Required unless `encrypt` is false.
    pub(super) passphrase: Option<ShortOr<Secret>>,
    /// Set to false to store everything unencrypted.
    pub(super) encrypt: Option<bool>,
    /// The tier of new chunks. Default: archive on Azure, deep-archive on AWS, and standard on other S3 servers.
    pub(super) tier: Option<Quoted<Tier>>,
    /// The online tier of rehydrated copies on Azure. Default: hot.
    pub(super) rehydrate_to: Option<Quoted<Tier>>,
    /// On S3, the bucket's region. On Azure, the region whose built-in prices estimates use. Default there: westeurope.
    pub(super) region: Option<String>,
    /// Prices that replace the built-in ones.
    pub(super) prices: Option<Prices>,
    /// A zstd level, or "auto", which spends idle cores on a higher level while the link or the disk is the limit.
    /// Default: "auto".
    pub(super) compression: Option<CompressionValue>,
    /// Smaller files are bundled into tars. At most "64MiB". Default: "16MiB".
    pub(super) bundle_below: Option<Quoted<ByteSize>>,
    /// A file of at least this size is stored in pieces, so that an interrupted upload resumes within it and a change
    /// stores little. The default is "256MiB". Files of 4 MiB or more that change are split whatever this says.
    pub(super) split_above: Option<Quoted<ByteSize>>,
    /// Also write one small blob for each bundled file, as Arius does. Default: false.
    pub(super) thin_chunks: Option<bool>,
    /// Arius itself also writes here. Default: true where Arius was here first.
    pub(super) shared_with_arius: Option<bool>,
    /// How long an expired snapshot stays restorable. Default: "14d".
    pub(super) trash_for: Option<Quoted<Duration>>,
    /// How long to wait for another writer's lock. Default: "1m".
    pub(super) lock_wait: Option<Quoted<Duration>>,
    /// A rate such as "1.5MB/s", or a timetable.
    pub(super) upload_limit: Option<ShortOr<Timetable>>,
    /// A rate such as "1.5MB/s", or a timetable.
    pub(super) download_limit: Option<ShortOr<Timetable>>,
}

/// What to archive, and into which repository.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, expecting = "a table such as [job.NAME]")]
pub(super) struct Job {
    /// The folder to archive, or a table of sources.
    pub(super) source: ShortOr<Sources>,
    /// The name of a repository in this manifest, or a list of them. Each gets a copy.
    pub(super) repository: Names,
    /// How many of the repositories must hold a file before `remove-local` deletes it. Default: all.
    #[schemars(range(min = 1))]
    pub(super) min_copies: Option<u32>,
    /// What a run does, in order. Default: ["archive"].
    pub(super) steps: Option<Vec<Quoted<Step>>>,
    /// Five-field cron in local time, or hourly, daily, weekly or monthly.
    pub(super) schedule: Option<Quoted<Schedule>>,
    /// Archive on change, under `arius-run watch`. Default: false.
    pub(super) watch: Option<ShortOr<Watch>>,
    /// Do not read files that look unchanged. Default: false.
    pub(super) fast_hash: Option<bool>,
    /// Every file is read in full at least this often. Default: "90d".
    pub(super) rehash_after: Option<Quoted<Duration>>,
    /// Write a pointer file beside each archived file. Default: false.
    pub(super) write_pointers: Option<bool>,
    /// Delete each file once it is archived, and leave its pointer. Default: false.
    pub(super) remove_local: Option<bool>,
    /// Delete only files that were left alone this long. Default: "10m".
    pub(super) remove_after: Option<Quoted<Duration>>,
    /// Patterns to leave out, in gitignore syntax.
    pub(super) exclude: Option<Vec<String>>,
    /// Leave out NAS thumbnails and desktop litter. Default: true.
    pub(super) default_excludes: Option<bool>,
    /// Leave out everything that is mounted inside the source. Default: false.
    pub(super) one_file_system: Option<bool>,
    /// The snapshots that the cleanup step keeps. Default: all.
    pub(super) keep: Option<Keep>,
    /// Refuse a snapshot that has lost more than this share of its files. Default: "50%".
    pub(super) max_shrink: Option<Quoted<Share>>,
    /// Stop cleanly after this long, and carry on next time.
    pub(super) timeout: Option<Quoted<Duration>>,
    /// A program and its arguments, run first. If it fails, the job stops.
    pub(super) before: Option<Vec<String>>,
    /// A program and its arguments, run after the steps, however they ended.
    pub(super) after: Option<Vec<String>>,
    /// A program and its arguments, run last if the job failed or was incomplete.
    pub(super) on_failure: Option<Vec<String>>,
    /// A Healthchecks-style URL.
    pub(super) ping: Option<ShortOr<Secret>>,
}

/// Several sources. Each key is a name at the top of the snapshot.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct Sources(pub(super) BTreeMap<String, ShortOr<Output>>);

impl Shorthand for Sources {
    type Short = String;
    const EXPECTED: &'static str =
        "a folder in quotes, or a table such as { etc = \"/etc\", photos = \"/srv/photos\" }";
}

/// A command whose output is archived as a file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Output {
    /// A program and its arguments.
    pub(super) command: Vec<String>,
}

impl Shorthand for Output {
    type Short = String;
    const EXPECTED: &'static str = "a name with its folder or command, as in { etc = \"/etc\", \"db.sql\" = { command = [\"pg_dump\", \"app\"] } }";
}

/// Where a secret comes from.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub(super) struct Secret {
    /// The name of an environment variable.
    pub(super) env: Option<String>,
    /// A file that holds it.
    pub(super) file: Option<String>,
    /// A program that prints it, and its arguments.
    pub(super) command: Option<Vec<String>>,
    /// The name of a systemd credential.
    pub(super) credential: Option<String>,
}

impl Shorthand for Secret {
    type Short = String;
    const EXPECTED: &'static str = "text in quotes, or a table with `env`, `file`, `command` or `credential`";
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Watch {
    /// How long the source must be quiet before a run. Default: "10s".
    pub(super) settle: Option<Quoted<Duration>>,
    /// The least time between the starts of two runs. Default: "5m".
    pub(super) min_interval: Option<Quoted<Duration>>,
}

impl Shorthand for Watch {
    type Short = bool;
    const EXPECTED: &'static str = "true, false, or a table with `settle` and `min-interval`";
}

/// The rate from each local time on, such as { "08:00" = "500kB/s", "23:00" = "off" }.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct Timetable(pub(super) BTreeMap<String, Quoted<Rate>>);

impl Shorthand for Timetable {
    type Short = Quoted<Rate>;
    const EXPECTED: &'static str = "a rate such as \"1.5MB/s\", or a table of times and rates";
}

/// How many of the newest snapshots to keep, and for how many hours, days, weeks, months and years to keep one each.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { daily = 7, monthly = 12 }")]
pub(super) struct Keep {
    pub(super) last: Option<u32>,
    pub(super) hourly: Option<u32>,
    pub(super) daily: Option<u32>,
    pub(super) weekly: Option<u32>,
    pub(super) monthly: Option<u32>,
    pub(super) yearly: Option<u32>,
}

/// In EUR on Azure, and in USD on S3.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, expecting = "a table of prices")]
pub(super) struct Prices {
    pub(super) hot: Option<TierPrices>,
    pub(super) cool: Option<TierPrices>,
    pub(super) cold: Option<TierPrices>,
    pub(super) archive: Option<TierPrices>,
    pub(super) standard: Option<TierPrices>,
    pub(super) infrequent: Option<TierPrices>,
    pub(super) glacier_instant: Option<TierPrices>,
    pub(super) glacier: Option<TierPrices>,
    pub(super) deep_archive: Option<TierPrices>,
    /// Per 10,000 reads from archive or glacier at high priority.
    pub(super) high_priority_read: Option<f64>,
    /// Per GiB from archive or glacier at high priority.
    pub(super) high_priority_retrieval: Option<f64>,
    /// Per GiB downloaded.
    pub(super) egress: Option<f64>,
}

/// In EUR on Azure, and in USD on S3.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, expecting = "a table of prices")]
pub(super) struct TierPrices {
    /// Per GiB and month.
    pub(super) storage: Option<f64>,
    /// Per 10,000 writes.
    pub(super) write: Option<f64>,
    /// Per 10,000 reads.
    pub(super) read: Option<f64>,
    /// Per GiB read.
    pub(super) retrieval: Option<f64>,
    /// Per 10,000 reads at bulk priority.
    pub(super) bulk_read: Option<f64>,
    /// Per GiB read at bulk priority.
    pub(super) bulk_retrieval: Option<f64>,
}
