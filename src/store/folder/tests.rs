//! Edge cases of a folder store, on real files.

use std::fs;

use bytes::Bytes;
use tempfile::TempDir;

use super::FolderStore;
use crate::store::{Block, Condition, ErrorKind, Metadata, Store, UploadId, WriteOptions};

fn new_store() -> (TempDir, FolderStore) {
    let folder = TempDir::new().unwrap();
    let store = FolderStore::new(folder.path().to_owned());
    (folder, store)
}

fn with_metadata() -> WriteOptions {
    WriteOptions { metadata: Metadata::from([("key".into(), "value".into())]), ..WriteOptions::default() }
}

fn temporary_files(folder: &TempDir) -> usize {
    fs::read_dir(folder.path().join(".arius-run/tmp")).unwrap().count()
}

#[test]
fn a_refused_write_changes_nothing_and_leaves_no_temporary_file() {
    let (folder, store) = new_store();
    store.put("a", Bytes::from("first"), &WriteOptions::default()).unwrap();
    let error = store.put("a", Bytes::from("second"), &with_metadata()).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Conflict);
    assert_eq!(fs::read(folder.path().join("a")).unwrap(), b"first");
    assert!(store.head("a").unwrap().unwrap().metadata.is_empty());
    assert_eq!(temporary_files(&folder), 0);
}

#[test]
fn a_replaced_blob_loses_its_old_metadata() {
    let (_folder, store) = new_store();
    store.put("a", Bytes::new(), &with_metadata()).unwrap();
    store.put("a", Bytes::new(), &WriteOptions { condition: Condition::Always, ..WriteOptions::default() }).unwrap();
    assert!(store.head("a").unwrap().unwrap().metadata.is_empty());
}

#[test]
fn a_dropped_store_removes_its_unfinished_writes() {
    let (folder, store) = new_store();
    store.put("a", Bytes::from("body"), &WriteOptions { deferred: true, ..with_metadata() }).unwrap();
    store.stage("b", Block { upload: UploadId::random(), index: 0, offset: 0 }, Bytes::from("block")).unwrap();
    drop(store);
    assert_eq!(temporary_files(&folder), 0);
}

#[test]
fn a_listing_goes_on_from_a_marker_that_the_store_does_not_remember() {
    let (_folder, store) = new_store();
    for name in ["x/a", "x/b", "x/c/d", "y"] {
        store.put(name, Bytes::new(), &WriteOptions::default()).unwrap();
    }
    let page = store.list_page("x/", Some("x/a")).unwrap();
    let names: Vec<_> = page.blobs.into_iter().map(|blob| blob.name).collect();
    assert_eq!(names, ["x/b", "x/c/d"]);
    assert_eq!(page.next, None);
}
