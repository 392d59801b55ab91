//! Names from Linux that Windows refuses, or would take for something else.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::support::files::{contents_under, names_in, text_of};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox};
use crate::wine::windows_path;

const REFUSED: [&str; 18] = [
    "CON",
    "nul.txt",
    "Aux .tar.gz",
    "com1",
    "LPT²",
    "kept.",
    "kept ",
    "kept:stream",
    "kept::$DATA",
    "C:evil",
    r"..\escaped",
    r"folder\inner",
    "what?",
    "*",
    "a<b",
    "a|b",
    "\"quoted\"",
    "...",
];

#[test]
fn refused_names_are_named_and_nothing_escapes() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    for name in REFUSED {
        sandbox.write(name, name);
    }
    let absolute = windows_path(&sandbox.path("absolute"));
    for name in
        [absolute.as_bytes(), b"caf\xe9", b"tab\there", b"\xed\xa0\xbd\xed\xb8\x80", br"..\up/file", b"prn/file"]
    {
        sandbox.write(OsStr::from_bytes(name), "refused");
    }
    let accepted = ["com10", "console", "folder/other", "kept"];
    for name in accepted {
        sandbox.write(name, name);
    }
    sandbox.archive();
    fs::create_dir(sandbox.path("parent")).unwrap();
    let before = names_in(sandbox.path(""));

    for flags in ["", "--overwrite"] {
        let mut run = sandbox.windows(&format!(r"restore plan.toml --to parent\out {flags}")).exits(3);
        for name in REFUSED {
            run = run.says(&format!("{name}: left out: Windows"));
        }
        run.says(r"caf\xe9: left out").says("prn/file: left out");
        let expected = accepted.map(|name| (format!("out/{name}").into(), name.into()));
        assert_eq!(contents_under(sandbox.path("parent")), expected.into());
        assert_eq!(names_in(sandbox.path("")), before);
    }
    assert_eq!(sandbox.windows("cat plan.toml nul.txt").ok().stdout, "nul.txt");
}

#[test]
fn case_twins_are_named_and_neither_is_overwritten() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "write-pointers = true");
    for name in ["Photo.jpg", "photo.jpg", "Docs/a", "docs/a", "docs/b"] {
        sandbox.write(name, name);
    }
    sandbox.archive();
    for flags in ["", "--overwrite"] {
        let run = sandbox.windows(&format!("restore plan.toml --to out {flags}")).exits(3);
        run.says("hoto.jpg: left out").says("docs: left out").says("docs/b: left out");
        let mut files = contents_under(sandbox.path("out"));
        files.retain(|path, _| path.extension().is_none_or(|extension| extension != "arius"));
        assert_eq!(files.len(), 2);
        for (path, content) in files {
            assert_eq!(path.as_os_str().as_bytes(), content);
        }
    }
}

#[test]
fn a_file_of_the_target_is_not_replaced_by_its_twin() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.archive();
    fs::create_dir(sandbox.path("out")).unwrap();
    fs::write(sandbox.path("out/FIRST.TXT"), "another file").unwrap();
    sandbox.windows("restore plan.toml --to out --overwrite").exits(3).says("first.txt: left out");
    assert_eq!(names_in(sandbox.path("out")), ["FIRST.TXT"]);
    assert_eq!(text_of(sandbox.path("out/FIRST.TXT")), "another file");
}

#[test]
fn a_tar_has_the_same_bytes_on_both_systems() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    for name in [br"..\back\slash".as_slice(), b"C:drive", b"caf\xe9", &[b'n'; 200]] {
        sandbox.write(OsStr::from_bytes(name), "content");
    }
    sandbox.archive();
    let on_linux = sandbox.command("cat plan.toml . --tar").output().unwrap();
    let on_windows = sandbox.windows_command("cat plan.toml . --tar").output().unwrap();
    assert_eq!(tar::Archive::new(on_windows.stdout.as_slice()).entries().unwrap().count(), 5);
    assert!(on_windows.stdout == on_linux.stdout);
}
