//! The debug log on stderr, which `ARIUS_RUN_LOG` switches on.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{EnvFilter, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::error::{CommandError, Result};
use crate::monitor::printable;

pub(super) const VARIABLE: &str = "ARIUS_RUN_LOG";
const CRATE_NAME: &str = env!("CARGO_CRATE_NAME");

/// Does nothing if the variable is unset or empty.
pub(super) fn start() -> Result<()> {
    let value = std::env::var_os(VARIABLE).unwrap_or_default();
    let directives = value.to_string_lossy();
    if directives.trim().is_empty() {
        return Ok(());
    }
    let filter = parse_filter(&directives).map_err(|reason| {
        CommandError::Usage(format!(
            "{VARIABLE} is not a log filter such as `debug` or `{CRATE_NAME}::store=trace`: {reason}"
        ))
    })?;
    // The HTTP and sign-in libraries log URLs and headers, so no filter may let their events through.
    let only_this_crate = filter_fn(|metadata| is_in_this_crate(metadata.target()));
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Escaping(io::stderr())).log_internal_errors(false);
    // This fails only if a program that embeds this library has set up its own log, which then stays.
    let _ = tracing_subscriber::registry().with(filter).with(only_this_crate).with(lines).try_init();
    Ok(())
}

fn parse_filter(directives: &str) -> Result<EnvFilter, String> {
    let directives: Vec<_> = directives.split(',').map(str::trim).filter(|directive| !directive.is_empty()).collect();
    for directive in &directives {
        // The library takes any other bare word for the name of a crate, so a mistyped level would log nothing.
        let is_bare_word = !directive.contains(['=', '[']);
        if is_bare_word && directive.parse::<LevelFilter>().is_err() && !is_in_this_crate(directive) {
            return Err(format!("`{directive}` is none of off, error, warn, info, debug and trace"));
        }
    }
    EnvFilter::builder().parse(directives.join(",")).map_err(|error| error.to_string())
}

fn is_in_this_crate(target: &str) -> bool {
    target.split("::").next() == Some(CRATE_NAME)
}

/// Escapes control characters, so that a file's name can neither drive the terminal nor forge a line of the log.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    /// Each call brings one whole event, with the newline that ends it.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = printable(event.strip_suffix(b"\n").unwrap_or(event)) + "\n";
        self.0.write_all(line.as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_filter_is_refused() {
        for good in ["debug", "TRACE", "arius_run::store", "info, arius_run::store=trace,", "[step]=debug"] {
            assert!(parse_filter(good).is_ok(), "{good}");
        }
        for bad in ["verbose", "arius-run", "info,degub", "arius_run=loud", "[step"] {
            assert!(parse_filter(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn only_this_crate_is_logged() {
        assert!(is_in_this_crate(module_path!()));
        assert!(!is_in_this_crate("azure_core::http"));
        assert!(!is_in_this_crate("arius_runner"));
    }

    #[test]
    fn an_event_stays_one_harmless_line() {
        let mut writer = Escaping(Vec::new());
        writer.write_all(b"path=a\x1b[2J\nb\n").unwrap();
        assert_eq!(writer.0, b"path=a\\u{1b}[2J\\nb\n");
    }
}
