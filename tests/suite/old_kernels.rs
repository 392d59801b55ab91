//! Kernels on which `statx`, `renameat2` or `syncfs` is missing, refused, or proves nothing.
//!
//! The order of syncs on them is tested in `durability.rs`, and a mount's caches in `file_systems/locks.rs`.

use std::fs::{self, File};

use crate::support::files::{contents_under, make_node, names_in};
use crate::support::kernel::Kernel;
use crate::support::mounts::View;
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox, noise};
use crate::support::tree::Tree;
use crate::support::vault::{LARGE, Vault};

const REMOVE: &str = "remove-local = true\nremove-after = '0s'";

fn run_on(kernel: Kernel, sandbox: &Sandbox, words: &str) -> RunOutput {
    kernel.run(&mut sandbox.command(words))
}

#[test]
#[ignore = "needs root"]
fn every_step_works() {
    for kernel in Kernel::IMITATIONS {
        let repository = "encrypt = false\nsplit-above = '1MiB'\ntrash-for = '0s'\n";
        let vault = Vault::in_folder(repository, "keep = { last = 1 }");
        let run = |words: &str| run_on(kernel, &vault, words).ok();
        vault.write("photo.jpg", noise(1, LARGE));
        vault.write("film.mp4", noise(2, 3 << 19));
        for number in 0..30 {
            vault.write(format!("{number}/note"), number.to_string());
        }
        run("plan.toml");
        vault.write("photo.jpg", noise(3, LARGE));
        make_node(vault.source("pipe"), rustix::fs::FileType::Fifo, 0);
        std::os::unix::fs::symlink("photo.jpg", vault.source("link")).unwrap();
        run("plan.toml").says("stored 1 new file");
        for words in ["cleanup plan.toml", "repair plan.toml", "check plan.toml --read-data"] {
            run(words);
        }
        assert_eq!(vault.kept().len(), 1);
        run("restore plan.toml --to back");
        Tree::read(&vault.source("")).assert_equals(&Tree::read(&vault.path("back")));

        vault.set(repository, REMOVE);
        run("plan.toml").says("removed 32 files");
        run("get plan.toml source/photo.jpg");
        assert!(fs::read(vault.source("photo.jpg")).unwrap() == noise(3, LARGE));
    }
}

#[test]
#[ignore = "needs root"]
fn a_file_stays_if_it_is_written_beneath_a_fuse_view() {
    for kernel in Kernel::IMITATIONS {
        let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE);
        fs::create_dir(sandbox.path("disk")).unwrap();
        fs::write(sandbox.path("disk/idle"), "idle").unwrap();
        let _writer = File::create(sandbox.path("disk/being written")).unwrap();
        let _view = View::bindfs(sandbox.path("disk"), sandbox.source(""));
        run_on(kernel, &sandbox, "plan.toml").ok().says("in use");
        let names = ["being written", "being written.pointer.arius", "idle.pointer.arius"];
        assert_eq!(names_in(sandbox.path("disk")), names);
    }
}

#[test]
#[ignore = "needs root"]
fn a_bind_mount_of_the_same_disk_counts_as_a_mount() {
    for kernel in Kernel::IMITATIONS {
        let sandbox = Sandbox::with(PLAIN_FOLDER, "one-file-system = true");
        sandbox.write("photo", "photo");
        fs::create_dir(sandbox.path("disk")).unwrap();
        fs::write(sandbox.path("disk/film"), "film").unwrap();
        let folder = View::bind(sandbox.path("disk"), sandbox.source("data"));
        run_on(kernel, &sandbox, "plan.toml").ok();
        sandbox.run("restore plan.toml --to back").ok();
        assert_eq!(contents_under(sandbox.path("back")).len(), 1);

        sandbox.configure(PLAIN_FOLDER, "");
        run_on(kernel, &sandbox, "plan.toml").ok().says("stored 1 new file");
        drop(folder);
        run_on(kernel, &sandbox, "plan.toml").exits(1).says("nothing is mounted at");
    }
}
