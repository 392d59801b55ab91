//! A bucket beside a folder.

use std::fs;

use crate::support::container::Container;
use crate::support::proxy::Operation;
use crate::support::sandbox::{Sandbox, noise};

#[test]
#[ignore = "needs moto"]
fn a_bucket_in_deep_archive_follows_a_folder_and_is_never_thawed_for_it() {
    let proxy = Container::on_moto().proxy();
    let sandbox = Sandbox::new();
    let set_repositories = |list: &str| {
        sandbox.set_manifest(&format!(
            "state-dir = 'state'\n[repository.usb]\npath = 'vault'\nencrypt = false\n\
             [repository.cloud]\n{}encrypt = false\ntier = 'deep-archive'\n\
             [job.photos]\nsource = 'source'\nrepository = {list}\n",
            proxy.toml()
        ));
    };
    set_repositories("'usb'");
    sandbox.write("old.jpg", noise(1, 9 << 20));
    sandbox.archive();
    fs::remove_file(sandbox.source("old.jpg")).unwrap();
    sandbox.run("copy plan.toml --from usb --to cloud").ok();

    set_repositories("['usb', 'cloud']");
    sandbox.write("new.jpg", noise(2, 5000));
    sandbox.run("plan.toml").ok();
    assert_eq!(proxy.store().list("snapshots/").count(), 2);
    sandbox.run("check plan.toml --repository cloud").ok();
    assert_eq!(proxy.count(Operation::Restore, ""), 0);

    sandbox.run("restore plan.toml --repository cloud --to out --max-cost 1").ok();
    assert_eq!(fs::read(sandbox.path("out/new.jpg")).unwrap(), noise(2, 5000));
}
