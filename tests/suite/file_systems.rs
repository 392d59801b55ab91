//! exFAT, NTFS, bindfs and bind mounts, as source, repository and restore target.

use crate::support::files::PLAIN_FOLDER;
use crate::support::mounts::{Disk, Format};
use crate::support::sandbox::Sandbox;

#[test]
#[ignore = "needs root"]
fn every_format_can_be_a_source() {
    for format in [Format::Ext4, Format::Xfs, Format::Btrfs, Format::Exfat, Format::Ntfs] {
        let sandbox = Sandbox::with(PLAIN_FOLDER, "");
        let _disk = Disk::new(format, sandbox.source(""));
        sandbox.write("a.txt", "a");
        assert_eq!(sandbox.archive()["report"]["files"], 1);
    }
}
