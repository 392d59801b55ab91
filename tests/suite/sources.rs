//! What is archived and what is left out, and the refusals that keep an accident out of the history.

use std::fs;
use std::path::Path;

use crate::support::container::Container;
use crate::support::files::{
    chmod, contents_under, let_files_rest, names_in, peak_memory, run_script_with_mounts, run_unprivileged,
    snapshot_of, text_of,
};
use crate::support::mounts::View;
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, noise};

fn plain(job: &str) -> Sandbox {
    Sandbox::with(PLAIN_FOLDER, job)
}

pub fn snapshots(sandbox: &Sandbox) -> usize {
    names_in(sandbox.path("vault/snapshots")).len()
}

pub fn archived_files(sandbox: &Sandbox) -> Vec<String> {
    let files = sandbox.restored("latest").0.into_iter().filter(|(_, node)| node.content.is_some());
    files.map(|(path, _)| path.display().to_string()).collect()
}

#[test]
fn only_the_manifest_and_the_default_list_exclude() {
    let sandbox = plain("exclude = ['*.tmp', '!keep.tmp', '/top', 'cache/']");
    let kept = [".gitignore", ".hidden", "a/cache", "a/keep.tmp", "a/top", "real"];
    let by_default = ["@eaDir/thumb", "a/.DS_Store", "a/Thumbs.db"];
    for name in [&kept[..], &by_default, &["a/b.tmp", "top", "b/cache/inner"]].concat() {
        sandbox.write(name, "real\n*\n");
    }
    sandbox.archive();
    assert_eq!(archived_files(&sandbox), kept);
    sandbox.configure(PLAIN_FOLDER, "default-excludes = false");
    assert_eq!(sandbox.archive()["report"]["files"], 12);
}

#[test]
fn the_repository_and_the_state_folder_are_left_out_of_a_source_that_holds_them() {
    let sandbox = plain("");
    sandbox.set_manifest(
        "state-dir = 'source/state'\n[repository.main]\npath = 'source/vault'\nencrypt = false\n\
         [job.photos]\nsource = 'source'\nrepository = 'main'",
    );
    sandbox.write("photo", "photo");
    sandbox.archive();
    assert_eq!(archived_files(&sandbox), ["photo"]);
    assert!(sandbox.archive()["report"]["snapshot"].is_null());
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_archived() {
    let sandbox = plain("");
    let closed = [("closed-file", 0), ("closed-folder", 0), ("unsearchable", 0o400)];
    for name in ["closed-file", "closed-folder/inner", "unsearchable/inner", "open"] {
        sandbox.write(name, name);
    }
    for (name, mode) in &closed {
        chmod(sandbox.source(name), *mode);
    }
    for _ in 0..2 {
        let ran = run_unprivileged(&sandbox, "plan.toml --json").exits(3);
        let ran = ran.says("closed-file").says("closed-folder").says("unsearchable/inner").says("Permission denied");
        assert_eq!(ran.first_step()["report"]["complete"], false);
    }
    sandbox.run("snapshots plan.toml").ok().says("incomplete");
    sandbox.run("restore plan.toml --to back").exits(3).says("closed-file");
    assert_eq!(text_of(sandbox.path("back/open")), "open");

    for (name, _) in &closed {
        chmod(sandbox.source(name), 0o700);
    }
    chmod(sandbox.path("back/unsearchable"), 0o700);
    assert_eq!(run_unprivileged(&sandbox, "plan.toml --json").ok().first_step()["report"]["complete"], true);
    sandbox.assert_restores_source();
}

#[test]
fn a_missing_or_empty_source_gets_no_snapshot_and_no_retention() {
    let sandbox = plain("");
    sandbox.run("plan.toml").exits(1).says("is empty");
    for version in ["one", "two"] {
        sandbox.write("folder/photo", version);
        sandbox.archive();
    }
    sandbox.configure(PLAIN_FOLDER, "steps = ['archive', 'cleanup']\nkeep = { last = 1 }");
    fs::remove_file(sandbox.source("folder/photo")).unwrap();
    sandbox.run("plan.toml").exits(1).says("is empty").says("--allow-shrink");
    fs::remove_dir_all(sandbox.source("")).unwrap();
    sandbox.run("plan.toml --allow-shrink").exits(1).says("source");
    assert_eq!(snapshots(&sandbox), 2);

    fs::create_dir(sandbox.source("")).unwrap();
    sandbox.run("plan.toml --allow-shrink").ok();
    sandbox.assert_restores_source();
}

#[test]
fn a_source_that_lost_many_files_needs_consent() {
    let sandbox = plain("");
    for index in 0..398 {
        sandbox.write(index.to_string(), "");
    }
    let remove = |range: std::ops::Range<u32>| {
        for index in range {
            fs::remove_file(sandbox.source(index.to_string())).unwrap();
        }
    };
    sandbox.archive();
    remove(0..199);
    snapshot_of(&sandbox.archive());

    remove(199..299);
    sandbox.run("plan.toml").exits(1).says("from 199 files to 99").says("--allow-shrink");
    sandbox.lose_state();
    sandbox.run("plan.toml").exits(1);
    assert_eq!(snapshots(&sandbox), 2);
    sandbox.configure(PLAIN_FOLDER, "max-shrink = '60%'");
    sandbox.run("plan.toml --dry-run").ok();
    sandbox.configure(PLAIN_FOLDER, "");
    sandbox.run("plan.toml --allow-shrink").ok();

    // Nearly all files go, but fewer than a hundred.
    remove(299..397);
    snapshot_of(&sandbox.archive());
}

#[test]
#[ignore = "needs root"]
fn a_source_that_lost_a_mount_needs_consent() {
    for mount in ["source/disk", "source"] {
        let sandbox = plain("");
        sandbox.write("disk/stray", "written while nothing was mounted");
        let script = format!("mount -t tmpfs none {mount}; echo photo > {mount}/photo; $RUN plan.toml");
        run_script_with_mounts(&sandbox, &script).ok();
        sandbox.run("plan.toml").exits(1).says("nothing is mounted at").says(mount);
        assert_eq!(snapshots(&sandbox), 1);
        sandbox.run("plan.toml --allow-shrink").ok();
        sandbox.run("plan.toml").ok();
    }
}

#[test]
fn another_source_or_host_needs_consent() {
    let sandbox = plain("");
    sandbox.write("photo", "photo");
    sandbox.archive();
    fs::rename(sandbox.source(""), sandbox.path("moved")).unwrap();
    let moved = text_of(sandbox.path("plan.toml")).replace("'source'", "'moved'");
    for (count, manifest) in (1..).zip([moved.clone(), format!("host = 'other'\n{moved}")]) {
        sandbox.set_manifest(&manifest);
        sandbox.run("plan.toml").exits(1).says("--allow-moved-source");
        assert_eq!(snapshots(&sandbox), count);
        assert_eq!(sandbox.run("plan.toml --allow-moved-source --json").ok().first_step()["report"]["chunks"], 0);
        sandbox.run("plan.toml").ok();
    }
}

#[test]
fn a_renamed_folder_or_a_lost_state_folder_uploads_no_chunk() {
    let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}bundle-below = '4KiB'"), "fast-hash = true");
    sandbox.write("before/small", "small");
    sandbox.write("before/large", noise(1, 9000));
    assert_eq!(sandbox.archive()["report"]["chunks"], 2);
    let chunks = contents_under(sandbox.path("vault/chunks"));
    fs::rename(sandbox.source("before"), sandbox.source("after")).unwrap();
    assert_eq!(sandbox.archive()["report"]["chunks"], 0);
    sandbox.lose_state();
    assert_eq!(sandbox.archive()["counts"]["write_requests"], 0);
    assert_eq!(contents_under(sandbox.path("vault/chunks")), chunks);
    sandbox.assert_restores_source();
}

#[test]
fn an_emptied_container_is_refused_and_then_filled_again_despite_the_caches() {
    let container = Container::in_memory();
    let sandbox = Sandbox::with(&(container.toml() + "tier = 'hot'\nencrypt = false"), "fast-hash = true");
    sandbox.write(Path::new("a/photo"), "photo");
    let_files_rest();
    sandbox.archive();
    let store = container.store();
    let names = || store.list("").map(|blob| blob.unwrap().name).collect::<Vec<_>>();
    for name in &names() {
        store.delete(name).unwrap();
    }

    sandbox.run("plan.toml").exits(1).says("is gone").says("--allow-new-repository");
    assert_eq!(names(), [""; 0]);
    sandbox.run("plan.toml --allow-new-repository").ok();
    // The old repository's snapshots, which this machine remembers, are not missed in the new one.
    sandbox.run("check plan.toml").ok();
    sandbox.lose_state();
    sandbox.assert_restores_source();
}

#[test]
fn a_pattern_excludes_what_its_writer_meant() {
    let sandbox = plain("");
    let private = sandbox.source("private");
    let patterns = format!(
        "exclude = ['{}', '#recycle', './here', '~/source/home', 'Trip [2020]', 'caf\u{e9}', 'the\u{301}', 'a//b']",
        private.display()
    );
    sandbox.configure(PLAIN_FOLDER, &patterns);
    let kept = ["in/here", "in/private", "twins/cafe\u{301}"];
    let excluded = ["private/a", "#recycle/a", "here", "home", "Trip [2020]/a", "cafe\u{301}", "th\u{e9}", "a/b"];
    for name in [&kept[..], &excluded, &["twins/caf\u{e9}"]].concat() {
        sandbox.write(name, "");
    }
    sandbox.archive();
    assert_eq!(archived_files(&sandbox), kept);

    sandbox.configure(PLAIN_FOLDER, "exclude = ['../source/private']");
    sandbox.run("plan.toml").exits(2).says("`..`");
}

#[test]
#[ignore = "needs root"]
fn kernel_file_systems_are_skipped_and_one_file_system_skips_every_mount() {
    let sandbox = plain("");
    sandbox.write("photo", "photo");
    sandbox.write("data/stray", "");
    fs::create_dir(sandbox.path("disk")).unwrap();
    fs::write(sandbox.path("disk/film"), "film").unwrap();
    let _proc = View::bind("/proc", sandbox.source("proc"));
    let _sys = View::bind("/sys", sandbox.source("sys"));
    let _folder = View::bind(sandbox.path("disk"), sandbox.source("data"));
    let _file = View::bind(sandbox.path("disk/film"), sandbox.source("film"));
    sandbox.archive();
    assert_eq!(archived_files(&sandbox), ["data/film", "film", "photo"]);

    sandbox.configure(PLAIN_FOLDER, "one-file-system = true");
    sandbox.archive();
    sandbox.run("restore plan.toml --to back").ok();
    assert_eq!(names_in(sandbox.path("back")), ["data", "photo", "proc", "sys"]);
    assert_eq!(contents_under(sandbox.path("back")).len(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_file_that_misstates_its_size_is_read_to_its_end() {
    // The first says that it is empty, and the second that it has a whole page.
    for original in ["/proc/version", "/sys/devices/system/cpu/possible"] {
        let sandbox = plain("fast-hash = true");
        let _file = View::bind(original, sandbox.source("file"));
        sandbox.archive();
        sandbox.run("restore plan.toml --to back").ok();
        assert_eq!(text_of(sandbox.path("back/file")), text_of(original));
        sandbox.run("check plan.toml --read-data").ok();
    }
}

#[test]
fn an_inode_is_read_once_however_many_links_it_has() {
    const SIZE: usize = 1 << 20;
    let sandbox = plain("");
    sandbox.write("0", noise(1, SIZE));
    for number in 1..200 {
        fs::hard_link(sandbox.source("0"), sandbox.source(number.to_string())).unwrap();
    }
    assert_eq!(sandbox.archive()["counts"]["source_bytes_read"], SIZE);
    sandbox.configure(PLAIN_FOLDER, crate::removal::REMOVE);
    let step = sandbox.archive();
    assert_eq!(step["report"]["removed"]["count"], 200);
    assert_eq!(step["counts"]["source_bytes_read"], 2 * SIZE);
}

#[test]
fn memory_follows_the_depth_of_a_tree() {
    let sandbox = plain("");
    let name = "n".repeat(200);
    let mut folder = rustix::fs::open(sandbox.source(""), rustix::fs::OFlags::DIRECTORY, 0.into()).unwrap();
    for _ in 0..700 {
        rustix::fs::mkdirat(&folder, &name, 0o755.into()).unwrap();
        folder = rustix::fs::openat(&folder, &name, rustix::fs::OFlags::DIRECTORY, 0.into()).unwrap();
    }
    rustix::fs::openat(&folder, "file", rustix::fs::OFlags::CREATE, 0o644.into()).unwrap();
    let peak = peak_memory(&sandbox, "plan.toml", None);
    assert!(peak < 128 << 10, "{peak} KiB");
}
