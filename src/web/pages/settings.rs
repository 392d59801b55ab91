//! The archive pane: what stays on disk, fast hash and the schedule.

use askama::Template;
use axum::http::StatusCode;
use axum::response::Response;

use super::removal;
use super::schedule::ScheduleChoice;
use crate::manifest::edit::{Edit, JobSettings, ManifestText, OnDiskChoice, SaveError};
use crate::web::error::{PageError, Result};
use crate::web::links;
use crate::web::request::{Request, page, page_with_status, redirect};

const EDITED_MEANWHILE: &str = "Someone changed the settings file after you opened this page, so nothing was saved. Please make your change again.";

#[derive(Template)]
#[template(path = "settings.html")]
struct SettingsPage<'a> {
    job: &'a str,
    /// Of the manifest that the form was filled in from.
    version: String,
    on_disk: OnDiskChoice,
    fast_hash: bool,
    schedule: ScheduleChoice,
    is_watched: bool,
    is_saved: bool,
    error: Option<String>,
}

impl<'a> SettingsPage<'a> {
    /// The form shows the file as it is now, which a person may have edited since the server read it.
    fn of(file: &ManifestText, job: &'a str) -> Result<Self> {
        let settings = JobSettings::of(file.manifest.job(job)?);
        Ok(Self {
            job,
            version: file.version(),
            on_disk: settings.on_disk,
            fast_hash: settings.fast_hash,
            schedule: ScheduleChoice::of(settings.schedule.as_deref()),
            is_watched: file.manifest.job(job)?.watch.is_some(),
            is_saved: false,
            error: None,
        })
    }
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let file = ManifestText::load(&request.open.manifest.path)?;
    let form = SettingsPage::of(&file, &request.job()?.name)?;
    page(&SettingsPage { is_saved: request.optional("saved").is_some(), ..form })
}

pub(in crate::web) fn save(request: &Request) -> Result<Response> {
    let job = &request.job()?.name;
    let file = ManifestText::load(&request.open.manifest.path)?;
    let mut form = SettingsPage::of(&file, job)?;
    if request.required("version")? != form.version {
        form.error = Some(EDITED_MEANWHILE.to_owned());
        return page_with_status(StatusCode::CONFLICT, &form);
    }
    let current = JobSettings::of(file.manifest.job(job)?);
    let schedule = ScheduleChoice::from_form(request)?;
    let wanted = JobSettings {
        on_disk: request.parsed("on-disk")?,
        fast_hash: request.optional("fast-hash").is_some(),
        // A schedule that was left alone keeps its spelling.
        schedule: if schedule.text() == form.schedule.text() { current.schedule } else { schedule.text() },
    };
    let edit = match file.edit(job, &wanted) {
        Ok(edit) => edit,
        Err(invalid) => {
            let error = Some(format!("Nothing was saved. {invalid}"));
            let form = SettingsPage { on_disk: wanted.on_disk, fast_hash: wanted.fast_hash, schedule, error, ..form };
            return page_with_status(StatusCode::BAD_REQUEST, &form);
        }
    };
    // The job in force counts, since the file may hold an edit that the server has not taken up.
    if wanted.on_disk == OnDiskChoice::Pointers && !request.job()?.removes_files() {
        return removal::ask(request, edit);
    }
    apply(request, &edit)
}

pub(super) fn apply(request: &Request, edit: &Edit) -> Result<Response> {
    let job = request.job()?;
    request.app.save(edit).map_err(|error| match error {
        SaveError::EditedMeanwhile => PageError::new(StatusCode::CONFLICT, "Nothing was saved", EDITED_MEANWHILE),
        SaveError::Unwritable { .. } => PageError::new(StatusCode::INTERNAL_SERVER_ERROR, "Nothing was saved", error),
    })?;
    // A run under way has the old settings, and would go on to delete files.
    if job.removes_files() && !edit.edited.manifest.job(&job.name)?.removes_files() {
        request.app.remote_control.stop(&job.name);
    }
    request.app.notice(format!("{} changed the settings of job {}", request.peer, job.name));
    redirect(&links::to("/job/settings", &[("job", &job.name), ("saved", "")]))
}
