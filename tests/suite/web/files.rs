//! Browsing, searching, previews and downloads.

use std::ffi::OsStr;
use std::fs;
use std::io::{Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use image::ImageFormat;
use rustix::fs::FileType;

use super::site::{Reply, Site, between, picture};
use crate::support::container::Container;
use crate::support::files::make_node;
use crate::support::proxy::Fault;
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, noise};
use crate::support::vault::{LARGE, PLAIN, Vault};

fn unzipped(reply: &Reply) -> std::collections::BTreeMap<String, Vec<u8>> {
    let mut zip = zip::ZipArchive::new(Cursor::new(reply.bytes())).unwrap();
    let mut files = std::collections::BTreeMap::new();
    for number in 0..zip.len() {
        let mut entry = zip.by_index(number).unwrap();
        let mut content = Vec::new();
        entry.read_to_end(&mut content).unwrap();
        files.insert(String::from_utf8(entry.name_raw().to_vec()).unwrap(), content);
    }
    files
}

#[test]
fn history_can_be_walked_searched_and_compared() {
    let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}split-above = '1MiB'"), "");
    sandbox.write("letters/to Anna.txt", "first draft");
    sandbox.write("letters/old/gone.txt", "gone");
    sandbox.write("disk.img", noise(1, 2 << 20));
    sandbox.archive();
    sandbox.write("letters/to Anna.txt", "second draft");
    sandbox.write("new.txt", "new");
    sandbox.write("disk.img", noise(2, 3 << 20));
    fs::remove_dir_all(sandbox.source("letters/old")).unwrap();
    sandbox.archive();
    let site = Site::of(&sandbox);

    let letters =
        site.get(&site.about("/files", "letters")).says("to Anna.txt").says("On disk").says("Online").lacks(">old<");
    let older = between(&letters.text(), "Older backup\" href=\"", "#older").replace("&#38;", "&");
    let older = site.get(&older).says(">old<").says("Not on disk");
    site.get(&older.link("/tree?")).says("letters").says("<details open>").lacks("new.txt");
    site.get(&site.about("/files", "letters/old")).says("was not there at that time");
    site.get(&site.about("/changes", "")).says("new.txt").says("Deleted").says("Changed").says("That is all: 5 items");

    let found = site.get("/search?job=photos&q=OLD").says("Only in older backups").says("That is all: 1 item");
    assert_eq!(site.get(&site.get(&found.link("/file?")).link("/download?")).text(), "gone");
    site.get("/search?job=photos&q=*.txt").says("That is all: 3 items");
    site.get("/search?job=photos&q=nothing").says("No file or folder");

    for (path, sizes) in [("letters/to Anna.txt", ["12 B", "11 B"]), ("disk.img", ["3.1 MB", "2.1 MB"])] {
        let versions = site.get(&site.get(&site.about("/file", path)).link("/versions?")).says(sizes[0]).says(sizes[1]);
        assert_eq!(versions.text().matches("Shown").count(), 1);
    }
    assert_eq!(site.get(&site.about("/download", "disk.img")).bytes(), noise(2, 3 << 20));
}

#[test]
fn a_long_folder_comes_in_pages() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    for number in 0..401 {
        sandbox.write(format!("{number:03}"), "");
    }
    sandbox.archive();
    let site = Site::of(&sandbox);
    let mut names = Vec::new();
    for number in [1, 2, 3, 4, usize::MAX] {
        let page = site.get(&format!("/files?page={number}")).is(200).text();
        names.extend(page.split("name=\"path\" value=\"").skip(1).map(|rest| rest[..3].parse::<u32>().unwrap()));
    }
    assert_eq!(names, Vec::from_iter(0..401));
    site.get("/files?page=x").is(400);
}

#[test]
fn any_name_stays_text_and_leads_to_its_file() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let names: [&[u8]; 5] =
        [b"<script>\"'&.html", b"a\r\nSet-Cookie: b", b"caf\xe9 100%25+#?", b"..\\up", "\u{202e}gpj.exe".as_bytes()];
    for name in names {
        sandbox.write(OsStr::from_bytes(name), name);
    }
    symlink("elsewhere", sandbox.source("link")).unwrap();
    make_node(sandbox.source("pipe"), FileType::Fifo, 0);
    sandbox.archive();
    let site = Site::of(&sandbox);
    let folder = site.get("/files").lacks("<script>").lacks("\u{202e}");
    let mut contents = Vec::new();
    for row in folder.text().split("class=\"name\" href=\"").skip(1) {
        let file = site.get(&row.split('"').next().unwrap().replace("&#38;", "&")).is(200).lacks("<script>");
        if file.text().contains("/download?") {
            let download = site.get(&file.link("/download?"));
            assert_eq!(download.header("content-type"), "application/octet-stream");
            assert!(download.header("content-disposition").starts_with("attachment;"));
            assert!(download.header("content-security-policy").contains("sandbox"));
            site.get(&file.link("/text?")).lacks("<script>");
            contents.push(download.bytes().to_vec());
        }
    }
    assert!(contents.len() == names.len() && names.iter().all(|name| contents.contains(&name.to_vec())));

    let zip = unzipped(&site.get(&site.about("/download", "")));
    assert_eq!(zip["..%5Cup"], b"..\\up");
    assert_eq!(zip["caf%E9 100%25+#?"], names[2]);
    assert_eq!(zip["link"], b"elsewhere");
    assert!(String::from_utf8_lossy(&zip["READ ME - some files are missing.txt"]).contains("pipe: left out"));
    for path in ["../plan.toml", "/etc/hostname", "link/x"] {
        site.get(&site.about("/download", path)).is(400).says("has nothing at");
    }
}

#[test]
fn a_zip_holds_the_folder_or_the_selection() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    for name in ["2019/Italy/a", "2019/Italy/day 2/b", "2019/Italy/c", "other"] {
        sandbox.write(name, name);
    }
    sandbox.archive();
    let site = Site::of(&sandbox);
    let folder = site.about("/download", "2019/Italy");
    let whole = site.get(&folder);
    assert!(whole.header("content-disposition").ends_with("Italy%2Ezip"));
    assert_eq!(
        Vec::from_iter(unzipped(&whole).keys()),
        ["Italy/", "Italy/a", "Italy/c", "Italy/day 2/", "Italy/day 2/b"]
    );
    let selection =
        site.post(folder.split("&path").next().unwrap(), &[("path", "2019/Italy/a"), ("path", "2019/Italy/c")]);
    assert_eq!(Vec::from_iter(unzipped(&selection).into_values()), [b"2019/Italy/a", b"2019/Italy/c"]);
}

#[test]
fn damage_is_never_downloaded() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("good.bin", noise(1, LARGE));
    vault.write("bad.bin", noise(2, LARGE));
    vault.snapshot();
    vault.flip_bit(&vault.chunk_of("bad.bin"));
    let site = Site::of(&vault);
    site.get(&site.about("/download", "bad.bin")).is(502).says("damaged");
    let zip = unzipped(&site.get(&site.about("/download", "")));
    assert_eq!(Vec::from_iter(zip.keys()), ["READ ME - some files are missing.txt", "good.bin"]);
}

#[test]
fn a_store_that_refuses_is_not_taken_for_an_empty_one() {
    let proxy = Container::in_memory().proxy();
    let sandbox = Sandbox::with(&format!("{}encrypt = false", proxy.toml()), "");
    let site = Site::of(&sandbox);
    site.get("/files").is(200).says("No backup to show");
    proxy.inject(|_| Some(Fault::Answer(403, "AuthenticationFailed")));
    site.get("/files").is(502).says("The storage cannot be reached");
}

#[test]
fn a_preview_is_made_of_pixels_and_within_a_memory_limit() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    // The marker says that the camera was held on its side.
    let turned = b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let photo = picture(800, 400, ImageFormat::Jpeg);
    sandbox.write("photo.JPG", [&photo[..2], turned, &photo[2..]].concat());
    let mut huge = picture(8, 8, ImageFormat::Gif);
    huge[6..10].copy_from_slice(&[0x30, 0x75, 0x30, 0x75]);
    sandbox.write("huge.gif", huge);
    sandbox.write("drawing.png", "<svg xmlns='http://www.w3.org/2000/svg'><script>alert(1)</script></svg>");
    sandbox.write("program", noise(1, 1000));
    sandbox.archive();
    let site = Site::of(&sandbox);
    let thumbnail = site.get(&site.about("/thumbnail", "photo.JPG")).is(200);
    let image = image::load_from_memory_with_format(thumbnail.bytes(), ImageFormat::Jpeg).unwrap();
    assert_eq!([image.width(), image.height()], [200, 400]);
    site.get(&site.about("/thumbnail", "huge.gif")).is(413);
    site.get(&site.about("/thumbnail", "drawing.png")).is(415);
    site.get(&site.about("/text", "program")).says("no preview");
}
