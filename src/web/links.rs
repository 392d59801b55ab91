//! The pages' addresses. Names go in the query, where no slash or dot in them can change the address.

use url::form_urlencoded::Serializer;

pub(super) fn to(page: &str, fields: &[(&str, &str)]) -> String {
    format!("{page}?{}", Serializer::new(String::new()).extend_pairs(fields).finish())
}

pub(super) fn of_job(page: &str, job: &str) -> String {
    to(page, &[("job", job)])
}
