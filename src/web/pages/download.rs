//! Downloads: one file as it is, and anything else as a zip. Both are streamed.

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::format::path::{TreePath, TreePathBuf};
use crate::monitor::printable;
use crate::repository::trees::Entry;
use crate::steps::export::Export;
use crate::web::backup::Backup;
use crate::web::error::{PageError, Result};
use crate::web::request::Request;
use crate::web::stored::OpenBackup;
use crate::web::{stream, zip};

const IN_COLD_STORAGE: &str =
    "Files in cold storage cannot be downloaded. Go back and choose Restore, which shows the price and the wait.";

pub(in crate::web) fn send(request: &Request) -> Result<Response> {
    let backup = Backup::of(request)?;
    let paths = request.selection();
    let open = OpenBackup::new(request, &backup)?;
    let response = match paths.as_slice() {
        [path] if let Some(entry) = open.find_file(path)? => one_file(request, open, &entry),
        _ => zipped(request, &open, backup, paths),
    };
    response.map_err(|error| match error.status {
        StatusCode::CONFLICT => PageError { message: IN_COLD_STORAGE.to_owned(), ..error },
        _ => error,
    })
}

fn one_file(request: &Request, open: OpenBackup, entry: &Entry) -> Result<Response> {
    let file = open.contents.open(entry)?;
    let size = file.size();
    open.contents.require_online(&file)?;
    // Once the download has begun, trouble can no longer be explained.
    open.contents.verify_start(&file)?;
    let body = stream::body(request, move |_, out| open.contents.write_to(&file, out))?;
    Ok(([(CONTENT_LENGTH, size)], attachment(&printable(entry.path.file_name()), body)).into_response())
}

fn zipped(request: &Request, open: &OpenBackup, backup: Backup, paths: Vec<TreePathBuf>) -> Result<Response> {
    // This refuses a missing path or archived content while a page can still say so.
    Export::new(&open.reader, &open.contents, &open.stored, &paths)?;
    let folder = common_folder(&paths).to_owned();
    let name = if folder.is_root() { backup.job.clone() } else { printable(folder.file_name()) };
    let body = stream::body(request, move |request, out| {
        let open = OpenBackup::new(request, &backup)?;
        zip::write(&open, &paths, folder.parent().unwrap_or(TreePath::ROOT), out)
    })?;
    Ok(attachment(&format!("{name}.zip"), body))
}

/// The deepest path that is, or holds, each of them.
fn common_folder(paths: &[TreePathBuf]) -> &TreePath {
    let mut candidates = paths.iter().take(1).flat_map(|first| first.ancestors());
    candidates.find(|folder| paths.iter().all(|path| path.starts_with(folder))).unwrap_or(TreePath::ROOT)
}

/// Whatever the file holds, the browser is told to save it, and to run nothing in it.
fn attachment(name: &str, body: Body) -> Response {
    let disposition = format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, &disposition),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox allow-downloads"),
    ];
    (headers, body).into_response()
}
