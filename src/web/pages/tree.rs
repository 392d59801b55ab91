//! One level of the tree of folders. Each branch is loaded when it is opened.

use std::ops::ControlFlow;

use askama::Template;
use axum::response::Response;

use super::Link;
use crate::format::path::{TreePath, unescape};
use crate::monitor::printable;
use crate::steps::browse::folders;
use crate::web::backup::Backup;
use crate::web::error::Result;
use crate::web::request::{Request, page};

const MAX_BRANCHES: usize = 300;

#[derive(Template)]
#[template(path = "tree.html")]
struct Level {
    branches: Vec<Branch>,
    is_cut_short: bool,
}

struct Branch {
    folder: Link,
    /// Where its own branches are loaded from.
    level_link: String,
    is_open: bool,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let backup = Backup::of(request)?;
    let open_field = request.required("open")?;
    let open_path = unescape(open_field);
    let open_path = TreePath::new(&open_path);
    let options = folders::Options { job: &backup.job, snapshot: &backup.snapshot, parent: &request.path() };
    let mut level = Level { branches: Vec::new(), is_cut_short: false };
    folders::run(&backup.open(request)?, &options, &request.monitor, &mut |folder| {
        if level.branches.len() == MAX_BRANCHES {
            level.is_cut_short = true;
            return ControlFlow::Break(());
        }
        let path = TreePath::new(&folder.0);
        let label = printable(path.file_name());
        level.branches.push(Branch {
            folder: Link { label, href: backup.link("/files", path), is_current: path == open_path },
            level_link: backup.link_with("/tree", path, &[("open", open_field)]),
            is_open: open_path.starts_with(path),
        });
        ControlFlow::Continue(())
    })?;
    page(&level)
}
