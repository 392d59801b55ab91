//! The wording of an upgrade's report.

use super::Text;
use crate::steps::upgrade::Report;

impl Text for Report {
    fn text(&self) -> String {
        let Self { previous_format, format, .. } = self;
        let mut text = if previous_format == format {
            format!("the repository already has format {format}")
        } else {
            format!(
                "upgraded from format {previous_format} to {format}; every host now needs this version or a later one"
            )
        };
        if self.shared_with_arius {
            text += "\nit is shared with Arius, so no file is split";
        }
        text
    }
}
