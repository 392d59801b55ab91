//! What to tell a user about a bucket's versioning, lifecycle rules and policy.

use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::caller::{Answer, Caller};
use super::request::Request;
use crate::store::{ErrorKind, Result, SettingsReview};

/// Previous versions that expire sooner may be gone before anyone has noticed a loss.
const MIN_DAYS_KEPT: u32 = 7;
/// Either of these destroys previous versions.
const DESTRUCTIVE_ACTIONS: [&str; 2] = ["s3:DeleteObjectVersion", "s3:PutLifecycleConfiguration"];

enum Setting {
    Set(Answer),
    Unset,
    /// The key may not read it, or the server has no such thing.
    Unknown,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Versioning {
    status: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Lifecycle {
    #[serde(default)]
    rule: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Rule {
    status: String,
    /// The older form of the filter.
    prefix: Option<String>,
    filter: Option<Filter>,
    noncurrent_version_expiration: Option<Expiration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Filter {
    prefix: Option<String>,
    and: Option<Box<Filter>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Expiration {
    noncurrent_days: u32,
}

pub(super) fn review(caller: &Caller) -> Result<SettingsReview> {
    let mut review = SettingsReview::default();
    let Setting::Set(answer) = read(caller, "versioning")? else { return Ok(review) };
    let Ok(versioning) = answer.parse::<Versioning>() else { return Ok(review) };
    if versioning.status.as_deref() != Some("Enabled") {
        review.open_to_deletion.push("versioning is off, so a deleted or overwritten object is gone for good".into());
        return Ok(review);
    }

    if let Some(rules) = lifecycle_rules(caller)? {
        let chunks = caller.client.key("chunks/");
        match rules.iter().filter_map(|rule| rule.days_kept(&chunks)).min() {
            None => {
                let warning = "versioning is on, and no lifecycle rule expires previous versions, so a deleted or \
                               replaced object is billed for ever; add a rule with NoncurrentVersionExpiration";
                review.versioning = Some(warning.into());
            }
            Some(days) if days < MIN_DAYS_KEPT => review.open_to_deletion.push(format!(
                "a lifecycle rule expires previous versions in under {MIN_DAYS_KEPT} days (NoncurrentDays is {days})"
            )),
            Some(_) => {}
        }
    }

    let policy = match read(caller, "policy")? {
        Setting::Set(answer) => serde_json::from_slice(&answer.body).unwrap_or_default(),
        Setting::Unset => Value::Null,
        Setting::Unknown => return Ok(review),
    };
    let allowed: Vec<_> = DESTRUCTIVE_ACTIONS.into_iter().filter(|action| !denies(&policy, action)).collect();
    if !allowed.is_empty() {
        review.open_to_deletion.push(format!(
            "no bucket policy denies {}, so only the key's own permissions protect previous versions",
            allowed.join(" or ")
        ));
    }
    Ok(review)
}

fn read(caller: &Caller, setting: &'static str) -> Result<Setting> {
    match caller.send(Request::on_bucket(Method::GET, &format!("the bucket's {setting}")).query(setting, "")) {
        Ok(answer) => Ok(Setting::Set(answer)),
        Err(failure) if failure.status == Some(404) => Ok(Setting::Unset),
        Err(failure) if matches!(failure.error.kind, ErrorKind::Denied | ErrorKind::Other) => Ok(Setting::Unknown),
        Err(failure) => Err(failure.error),
    }
}

/// `None` if they cannot be read.
fn lifecycle_rules(caller: &Caller) -> Result<Option<Vec<Rule>>> {
    Ok(match read(caller, "lifecycle")? {
        Setting::Set(answer) => answer.parse::<Lifecycle>().ok().map(|lifecycle| lifecycle.rule),
        Setting::Unset => Some(Vec::new()),
        Setting::Unknown => None,
    })
}

impl Rule {
    /// For how long the rule keeps the previous versions under `key_prefix`, if it expires them.
    fn days_kept(&self, key_prefix: &str) -> Option<u32> {
        let filter = self.filter.as_ref().map(|filter| filter.and.as_deref().unwrap_or(filter));
        let prefix = filter.and_then(|filter| filter.prefix.as_deref()).or(self.prefix.as_deref());
        if self.status != "Enabled" || !key_prefix.starts_with(prefix.unwrap_or_default()) {
            return None;
        }
        Some(self.noncurrent_version_expiration.as_ref()?.noncurrent_days)
    }
}

/// Whether some statement denies the action. To whom it applies cannot be told from a key.
fn denies(policy: &Value, action: &str) -> bool {
    let denials = one_or_many(&policy["Statement"]).iter().filter(|statement| statement["Effect"] == "Deny");
    let mut patterns = denials.flat_map(|statement| one_or_many(&statement["Action"])).filter_map(Value::as_str);
    patterns.any(|pattern| {
        let glob = globset::GlobBuilder::new(pattern).case_insensitive(true).build();
        glob.is_ok_and(|glob| glob.compile_matcher().is_match(action))
    })
}

/// A policy may leave out the brackets around a list of one.
fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
