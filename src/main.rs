//! The `arius-run` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    arius_run::platform::prepare_process();
    arius_run::cli::main(std::env::args_os().collect())
}
