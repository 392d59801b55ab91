//! The options of a connection that not every system has.

use std::time::Duration;

use reqwest::ClientBuilder;

/// Has the kernel drop a connection whose bytes go unacknowledged for `timeout`. Only Linux can be told that here, and
/// other systems keep to their own limit.
pub(crate) fn limit_delivery(builder: ClientBuilder, timeout: Duration) -> ClientBuilder {
    cfg_select! {
        target_os = "linux" => builder.tcp_user_timeout(timeout),
        _ => {
            let _ = timeout;
            builder
        }
    }
}
