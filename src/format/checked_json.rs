//! JSON whose last key, `checksum`, is the SHA-256 of the JSON without it. It tells damage from a wrong passphrase.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{ContentHash, Hasher, Malformed};

pub(super) fn write(value: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(value).expect("a struct of plain fields is valid JSON");
    let checksum: ContentHash = Hasher::new(&[]).hash(&json);
    // The new key goes before the closing brace.
    json.pop();
    json.extend_from_slice(format!(",\"checksum\":\"{checksum}\"}}\n").as_bytes());
    json
}

/// Accepts only the exact bytes that [`write`] gives for the value.
pub(super) fn parse<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    let mut object: serde_json::Map<_, _> = serde_json::from_slice(bytes).map_err(Malformed::new)?;
    object.remove("checksum");
    let value = serde_json::from_value(object.into()).map_err(Malformed::new)?;
    if write(&value) != bytes {
        return Err(Malformed::new("its checksum is wrong"));
    }
    Ok(value)
}
