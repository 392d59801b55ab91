//! The main job: a tree goes into a repository, and comes back.

use crate::support::container::Container;
use crate::support::sandbox::{FOLDER, Sandbox, noise};

fn round_trip(repository: &str) {
    let sandbox = Sandbox::with(repository, "");
    sandbox.write("a/small.txt", "small");
    sandbox.write("a/twin.txt", "small");
    sandbox.write("empty", "");
    sandbox.write("b/streamed.bin", noise(1, 17 << 20));
    let first = sandbox.archive();
    assert_eq!(first["report"]["files"], 4);
    assert_eq!(first["report"]["new_files"], 3);
    assert_eq!(first["report"]["chunks"], 2);
    assert_eq!(first["counts"]["source_bytes_read"], 2 * (17 << 20) + 10);

    sandbox.lose_state();
    sandbox.assert_restores_source();
    let second = sandbox.archive();
    assert!(second["report"]["snapshot"].is_null());
    assert_eq!(second["counts"]["write_requests"], 0);
    sandbox.run("check plan.toml --read-data").ok().says("no damage found");
}

#[test]
fn a_tree_comes_back_from_a_folder() {
    round_trip(FOLDER);
}

#[test]
fn a_tree_comes_back_from_a_folder_without_encryption() {
    round_trip(&format!("{FOLDER}\nencrypt = false"));
}

#[test]
fn a_tree_comes_back_from_azurite() {
    round_trip(&(Container::on_azurite().toml() + "tier = 'hot'"));
}
