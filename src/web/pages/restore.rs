//! The question before a restore: where to, and at what price and wait.

use askama::Template;
use axum::response::Response;
use jiff::tz::TimeZone;

use super::restores::{describe_selection, plain_problems};
use crate::cost::{Priority, Volume};
use crate::format::path::{TreePath, escape};
use crate::format::snapshot::time_in_name;
use crate::monitor::Problems;
use crate::runner::restores::{self, Destination, Order, new_folder_parent};
use crate::steps::restore::{Quote, Report};
use crate::web::backup::Backup;
use crate::web::error::{PageError, Result};
use crate::web::request::{Request, page, redirect};
use crate::web::words;

#[derive(Template)]
#[template(path = "restore.html")]
struct RestorePage {
    backup: Backup,
    /// The paths, as a form's fields hold them.
    paths: Vec<String>,
    what: String,
    moment: String,
    back_link: String,
    place: DestinationChoice,
    source: String,
    /// `None` if no new folder is on offer.
    new_folder_parent: Option<String>,
    folder_name: String,
    plan: Result<Plan>,
}

/// A [`Destination`] as the form names it.
#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
enum DestinationChoice {
    InPlace,
    Replacing,
    NewFolder,
}

struct Plan {
    files: Volume,
    identical: u64,
    /// Paths that differ on disk, and would stay as they are.
    kept: u64,
    problems: Problems,
    /// Empty unless something has to be rehydrated.
    offers: Vec<OfferView>,
    is_on_its_way: bool,
    notes: Vec<String>,
}

struct OfferView {
    priority: Priority,
    label: &'static str,
    wait: String,
    price: String,
    /// The price in full, which the form sends back as what was accepted.
    exact_price: f64,
}

pub(in crate::web) fn ask(request: &Request) -> Result<Response> {
    let backup = Backup::of(request)?;
    let job = request.job()?;
    let now = request.app.clock.now();
    let place = if request.optional("place").is_some() { request.parsed("place")? } else { DestinationChoice::InPlace };
    let suggested_name = TimeZone::system().to_datetime(now).strftime("Restored %F %H.%M.%S").to_string();
    let folder_name = request.optional("name").map_or(suggested_name, str::to_owned);
    let order = order_of(request, place, &folder_name, Priority::Standard)?;
    let report = restores::preview(&request.open, &order, &request.monitor);
    let folder = order.paths.first().and_then(|path| path.parent()).unwrap_or(TreePath::ROOT);
    page(&RestorePage {
        paths: order.paths.iter().map(|path| escape(path).into_owned()).collect(),
        what: describe_selection(&order),
        moment: time_in_name(&backup.snapshot).map_or(backup.snapshot.clone(), |time| words::moment(time, now)),
        back_link: backup.link("/files", folder),
        backup,
        place,
        source: job.sources.to_string(),
        new_folder_parent: new_folder_parent(&request.open.manifest, job).map(|path| path.display().to_string()),
        folder_name,
        plan: report.map_err(PageError::from).and_then(|report| Plan::of(&report, place)),
    })
}

pub(in crate::web) fn start(request: &Request) -> Result<Response> {
    let mut priority = Priority::Standard;
    let mut accepted_cost = None;
    if request.optional("priority").is_some() {
        priority = request.parsed("priority")?;
        accepted_cost = Some(request.parsed::<f64>(&format!("price-{priority}"))?).filter(|price| price.is_finite());
    }
    let name = request.optional("name").unwrap_or_default().trim();
    let order = order_of(request, request.parsed("place")?, name, priority)?;
    request.app.restores.start(order, accepted_cost)?;
    redirect("/restores")
}

fn order_of(request: &Request, place: DestinationChoice, folder_name: &str, priority: Priority) -> Result<Order> {
    let Backup { job, repository, snapshot } = Backup::of(request)?;
    let destination = match place {
        DestinationChoice::InPlace => Destination::InPlace,
        DestinationChoice::Replacing => Destination::Replacing,
        DestinationChoice::NewFolder => Destination::NewFolder { name: folder_name.to_owned() },
    };
    Ok(Order { job, repository, snapshot, paths: request.selection(), destination, priority })
}

/// The fields with which to ask about an order again.
pub(super) fn fields_of(order: &Order) -> Vec<(&'static str, String)> {
    let Order { job, repository, snapshot, .. } = order.clone();
    let mut fields = vec![("job", job), ("repository", repository), ("snapshot", snapshot)];
    fields.extend(order.paths.iter().map(|path| ("path", escape(path).into_owned())));
    if let Destination::NewFolder { name } = &order.destination {
        fields.extend([("place", DestinationChoice::NewFolder.to_string()), ("name", name.clone())]);
    }
    fields
}

impl Plan {
    fn of(report: &Report, place: DestinationChoice) -> Result<Self> {
        let quote = report.quote.as_ref();
        if place == DestinationChoice::Replacing && quote.is_some_and(restores::needs_waiting) {
            return Err(PageError::bad_request(
                "files from cold storage take hours to come, and you might edit yours meanwhile, so they replace none; \
                 restore them into a new folder",
            ));
        }
        Ok(Self {
            files: report.planned,
            identical: report.identical,
            kept: report.kept,
            problems: plain_problems(&report.problems),
            offers: quote.filter(|quote| quote.archived.count > 0).map(offers).unwrap_or_default(),
            is_on_its_way: quote.is_some_and(|quote| quote.rehydrating.count > 0),
            notes: quote.map(notes).unwrap_or_default(),
        })
    }
}

fn offers(quote: &Quote) -> Vec<OfferView> {
    let views = quote.offers().into_iter().map(|offer| OfferView {
        priority: offer.priority,
        label: match offer.priority {
            Priority::Bulk => "Economy",
            Priority::Standard => "Standard",
            Priority::High => "Express",
        },
        wait: words::capitalized(&offer.wait.replace(" h", " hours").replace(" 1 hours", " an hour")),
        price: quote.currency.format(offer.cost.total),
        exact_price: offer.cost.total,
    });
    views.collect()
}

fn notes(quote: &Quote) -> Vec<String> {
    let mut notes = Vec::new();
    if quote.is_for_metadata {
        notes.push("This price is only for the backup’s own lists. You are asked again for the files.".to_owned());
    }
    if quote.archived.count > 0 {
        notes.push(format!("Prices are estimates, from {}.", quote.price_list));
    } else if quote.total() > 0.0 {
        notes.push(format!("The download costs about {}.", quote.currency.format(quote.total())));
    }
    notes.extend(quote.versioning.as_ref().map(|versioning| words::sentence(&versioning.warning)));
    notes
}
