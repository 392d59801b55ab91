//! The web interface, through the real server.

mod browser;
mod files;
mod jobs;
mod restores;
mod safety;
mod settings;
mod site;
