//! A list of files that is sent while it is still being found, as a search and a comparison are.

use std::ops::ControlFlow;

use askama::Template;

use super::entry::EntryView;
use crate::monitor::Problems;
use crate::repository;
use crate::web::error::{PageError, Result};
use crate::web::request::Request;
use crate::web::stream::BodyWriter;

const MAX_RESULTS: u64 = 1000;

#[derive(Template)]
#[template(path = "result_row.html")]
struct Row {
    entry: EntryView,
}

#[derive(Template)]
#[template(path = "result_end.html")]
struct End {
    count: u64,
    is_cut_short: bool,
    if_empty: &'static str,
    error: Option<PageError>,
    problems: Problems,
}

pub(super) struct Results<'a> {
    out: &'a mut BodyWriter,
    count: u64,
    is_cut_short: bool,
}

impl<'a> Results<'a> {
    pub(super) fn new(out: &'a mut BodyWriter) -> Self {
        Self { out, count: 0, is_cut_short: false }
    }

    /// Breaks once the list is full, or the browser has gone.
    pub(super) fn add(&mut self, entry: EntryView) -> ControlFlow<()> {
        if self.count == MAX_RESULTS || self.out.send(&Row { entry }).is_err() {
            self.is_cut_short = true;
            return ControlFlow::Break(());
        }
        self.count += 1;
        ControlFlow::Continue(())
    }

    pub(super) fn finish(
        self,
        request: &Request,
        outcome: repository::Result<()>,
        if_empty: &'static str,
    ) -> Result<()> {
        let Self { out, count, is_cut_short } = self;
        let error = outcome.err().map(PageError::from);
        out.send(&End { count, is_cut_short, if_empty, error, problems: request.monitor.problems() })
    }
}
