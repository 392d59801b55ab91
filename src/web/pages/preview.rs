//! Previews of images and of text. A file's own bytes never reach the browser as something that it could run.

use askama::Template;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use image::ImageError;
use parking_lot::Mutex;

use crate::repository;
use crate::web::backup::Backup;
use crate::web::error::{PageError, Result};
use crate::web::request::{Request, page};
use crate::web::stored::OpenBackup;
use crate::web::thumbnail;

pub(super) const MAX_TEXT_BYTES: u64 = 8 << 20;
const TEXT_BYTES_SHOWN: usize = 100_000;
const SMALL_SIDE: u32 = 400;
const LARGE_SIDE: u32 = 1600;

/// Images take turns, so the memory limit of one is that of all.
static DECODING: Mutex<()> = Mutex::new(());

#[derive(Template)]
#[template(path = "text.html")]
struct TextPreview<'a> {
    /// `None` if the file is no text.
    text: Option<&'a str>,
    is_cut_short: bool,
}

pub(in crate::web) fn image(request: &Request) -> Result<Response> {
    let backup = OpenBackup::new(request, &Backup::of(request)?)?;
    let side = if request.optional("large").is_some() { LARGE_SIDE } else { SMALL_SIDE };
    let too_large = || PageError::new(StatusCode::PAYLOAD_TOO_LARGE, "No preview", "this picture is too large");
    let _turn = DECODING.lock();
    // The reader may have moved on to another page during the wait.
    request.monitor.stop.check().map_err(repository::Error::from)?;
    let file = backup.read_small_file(&request.path(), thumbnail::MAX_FILE_BYTES)?.ok_or_else(too_large)?;
    let thumbnail = thumbnail::make(&file, side).map_err(|error| match error {
        ImageError::Limits(_) => too_large(),
        other => PageError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "No preview", other),
    })?;
    let headers = [(CONTENT_TYPE, thumbnail.format.to_mime_type()), (CACHE_CONTROL, "private, max-age=3600")];
    Ok((headers, thumbnail.bytes).into_response())
}

pub(in crate::web) fn text(request: &Request) -> Result<Response> {
    let backup = OpenBackup::new(request, &Backup::of(request)?)?;
    let text = backup.read_small_file(&request.path(), MAX_TEXT_BYTES)?.and_then(|bytes| decode(&bytes));
    let shown = text.as_deref().map(|text| &text[..text.floor_char_boundary(TEXT_BYTES_SHOWN)]);
    page(&TextPreview { text: shown, is_cut_short: shown != text.as_deref() })
}

/// `None` unless the bytes are text: as their byte order mark says, or else in UTF-8, or else in Western Latin.
fn decode(bytes: &[u8]) -> Option<String> {
    let guess: &Encoding = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, _, _) = guess.decode(bytes);
    let is_binary = |character: char| character.is_control() && !character.is_whitespace() && character != '\u{1b}';
    if text.contains(is_binary) { None } else { Some(text.into_owned()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_as_editors_save_it() {
        for bytes in
            ["café\r\n".as_bytes(), b"\xef\xbb\xbfcaf\xc3\xa9\r\n", b"caf\xe9\r\n", b"\xff\xfec\0a\0f\0\xe9\0\r\0\n\0"]
        {
            assert_eq!(decode(bytes).unwrap(), "café\r\n");
        }
        assert_eq!(decode(b"\x7fELF\x02\x01\0"), None);
    }
}
