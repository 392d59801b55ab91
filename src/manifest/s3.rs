//! The keys of a `[repository.NAME]` table that are for S3.

use url::Url;

use super::error::{FieldError, forbid, require};
use super::paths::BaseFolder;
use super::values::endpoint;
use super::wrappers::{Quoted, ShortOr};
use super::{SecretSource, document, prices};
use crate::cost::{Prices, Provider, Tier};

/// What a server that has no regions expects in a signature.
const DEFAULT_REGION: &str = "us-east-1";
/// A key has at most 1,024 bytes, and the longest names in a repository have under 200.
const MAX_PREFIX_BYTES: usize = 512;

#[derive(Clone, Debug)]
pub(crate) struct S3 {
    pub(super) bucket: String,
    /// It is empty, or ends with a slash.
    pub(super) prefix: String,
    pub(super) region: String,
    pub(super) endpoint: Option<Url>,
    pub(super) access_key: SecretSource,
    pub(crate) secret_key: SecretSource,
    pub(super) session_token: Option<SecretSource>,
    pub(super) tier: Tier,
    /// `None` for another provider's server, unless the manifest gives prices or an offline tier.
    pub(super) prices: Option<Prices>,
}

impl S3 {
    /// Takes the keys for S3 out of `table`.
    pub(super) fn validate(
        bucket: String,
        table: &mut document::Repository,
        base: &BaseFolder,
    ) -> Result<Self, FieldError> {
        Self::check_bucket(&bucket).map_err(|rule| FieldError::at("bucket", rule))?;
        forbid(&table.azure_keys(), "this key is for Azure, but `bucket` puts the repository on S3")?;
        require(table.removable.is_none(), "removable", "this key is for a folder, not for S3")?;
        require(table.thin_chunks != Some(true), "thin-chunks", "they are for Arius, which cannot read S3")?;
        require(table.shared_with_arius != Some(true), "shared-with-arius", "Arius cannot use S3")?;

        let endpoint = match &table.endpoint {
            Some(text) => Some(endpoint(text, "the keys go in `access-key` and `secret-key`")?),
            None => None,
        };
        let region = match (&table.region, &endpoint) {
            (Some(region), _) => region.trim().to_ascii_lowercase(),
            (None, Some(_)) => DEFAULT_REGION.to_owned(),
            (None, None) => return Err(FieldError::new("set `region` for AWS, or `endpoint` for another server")),
        };
        Self::check_region(&region).map_err(|rule| FieldError::at("region", rule))?;

        let default_tier = if endpoint.is_some() { Tier::Standard } else { Tier::DeepArchive };
        let tier = table.tier.map_or(default_tier, |Quoted(tier)| tier);
        let tiers = "the tiers of S3 are standard, infrequent, glacier-instant, glacier and deep-archive";
        require(tier.provider() == Provider::S3, "tier", tiers)?;
        let prices = match table.prices.take() {
            None if endpoint.is_some() && tier.is_online() => None,
            written => Some(prices::for_s3(written.unwrap_or_default())?),
        };
        Ok(Self {
            bucket,
            prefix: prefix(table.prefix.as_deref().unwrap_or_default())?,
            region,
            endpoint,
            access_key: required_secret("access-key", table.access_key.take(), base)?,
            secret_key: required_secret("secret-key", table.secret_key.take(), base)?,
            session_token: SecretSource::validate("session-token", table.session_token.take(), base)?,
            tier,
            prices,
        })
    }

    /// Capitals and underscores are in old buckets of AWS, and in those of some other providers.
    pub(crate) fn check_bucket(name: &str) -> Result<(), &'static str> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let has_plain_ends = name.trim_matches(['-', '.', '_']) == name;
        if (3..=63).contains(&name.len()) && name.bytes().all(is_allowed) && has_plain_ends {
            Ok(())
        } else {
            Err("a bucket's name is 3 to 63 letters, digits, dots and hyphens; a folder in it goes in `prefix`")
        }
    }

    pub(crate) fn check_region(name: &str) -> Result<(), &'static str> {
        if (1..=63).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            Ok(())
        } else {
            Err("expected a region's code, such as eu-west-1")
        }
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        [&self.access_key, &self.secret_key].into_iter().chain(&self.session_token)
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.bucket == other.bucket && self.prefix == other.prefix && self.endpoint == other.endpoint
    }
}

fn required_secret(
    key: &str,
    written: Option<ShortOr<document::Secret>>,
    base: &BaseFolder,
) -> Result<SecretSource, FieldError> {
    let missing = || FieldError::new(format!("the key `{key}` is missing; no other credentials are looked for"));
    SecretSource::validate(key, written, base)?.ok_or_else(missing)
}

/// A prefix means the same with and without slashes around it.
fn prefix(written: &str) -> Result<String, FieldError> {
    let path = written.trim_matches('/');
    if path.is_empty() {
        return Ok(String::new());
    }
    let is_plain =
        |part: &str| !["", ".", ".."].contains(&part) && part.trim() == part && !part.contains(char::is_control);
    require(
        path.split('/').all(is_plain),
        "prefix",
        "expected names with single slashes between them, such as \"nas/photos\"",
    )?;
    require(path.len() <= MAX_PREFIX_BYTES, "prefix", "it is at most 512 bytes")?;
    Ok(format!("{path}/"))
}
