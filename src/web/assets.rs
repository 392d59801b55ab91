//! The style sheet, the script and the icon.

use std::sync::LazyLock;

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy)]
pub(super) struct Asset {
    pub(super) path: &'static str,
    media_type: &'static str,
    text: &'static str,
}

pub(super) const ASSETS: [Asset; 3] = [
    Asset { path: "/assets/style.css", media_type: "text/css; charset=utf-8", text: include_str!("assets/style.css") },
    Asset { path: "/assets/app.js", media_type: "text/javascript; charset=utf-8", text: include_str!("assets/app.js") },
    Asset { path: "/assets/icon.svg", media_type: "image/svg+xml", text: include_str!("assets/icon.svg") },
];

/// Pages put this in each asset's address, so a browser can keep the asset until the program changes it.
pub(super) fn version() -> u64 {
    static VERSION: LazyLock<u64> = LazyLock::new(|| xxh3_64(ASSETS.map(|asset| asset.text).concat().as_bytes()));
    *VERSION
}

impl IntoResponse for Asset {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, self.media_type), (CACHE_CONTROL, "max-age=31536000, immutable")], self.text).into_response()
    }
}
