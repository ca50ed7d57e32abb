//! URLs, the local store, uploads and staging folders.

use std::time::Duration;

use object_store::memory::InMemory;
use object_store::{ObjectStoreExt, PutMode};

use super::test_support::{CopyFault, UnreliableCopyStore};
use super::*;

fn locate(url: &str) -> Result<Location> {
    StoreRegistry::default().locate(url)
}

#[test]
fn local_paths_are_resolved() {
    for url in ["/data/x/../a b", "/data/./a b/", "file:///data/a%20b", "file://localhost/data/a b"] {
        assert_eq!(locate(url).unwrap().absolute(), "/data/a b", "{url}");
    }
}

#[test]
fn every_spelling_of_a_file_url_is_absolute() {
    for url in ["file:/data/a%20b", "FILE:/data/a b", "file://LOCALHOST/data/a b", "file:////data/a b"] {
        assert_eq!(locate(url).unwrap().absolute(), "/data/a b", "{url}");
    }
}

#[test]
fn a_malformed_url_is_not_taken_for_a_relative_path() {
    for url in ["file://data", "file:data/x", "file://host/data", "s3:/bucket/x", "hdfs:/x", "s3+tls://b/x"] {
        assert!(locate(url).is_err(), "{url}");
    }
    for path in ["./s3:/bucket", "10:30.csv", "a/b:/c", "at=10:/x"] {
        assert!(locate(path).unwrap().local_path.is_some(), "{path}");
    }
}

#[test]
fn a_move_removes_the_original_only_once_the_copy_is_whole() {
    let store = Arc::new(UnreliableCopyStore::default());
    let mut stores = StoreRegistry::default();
    stores.register("memory://b", store.clone());
    let source = stores.locate("memory://b/source").unwrap();
    let target = stores.locate("memory://b/target").unwrap();
    let mut upload = FileUpload::new(source.clone()).unwrap();
    upload.write(b"rows").unwrap();
    upload.finish().unwrap();

    store.fail_copies(&[CopyFault::Pending(usize::MAX)]);
    let error = source.move_by_copy(&target, 4, Duration::ZERO).unwrap_err();
    assert!(error.message().contains("0 of 4 bytes"), "{error}");
    assert_eq!(source.size().unwrap(), Some(4));

    store.fail_copies(&[CopyFault::Pending(2)]);
    assert!(source.move_to(&target, 4).unwrap());
    assert_eq!(source.size().unwrap(), None);
    assert_eq!(target.read_range(0..4).unwrap(), b"rows"[..]);
}

#[test]
fn secrets_in_urls_are_never_shown() {
    for url in [
        "s3://id:hush@b/k",
        "s3://id:hu/sh@b/k",
        "az://c/k?sv=1&sig=hush",
        "https://h/k?X-Amz-Signature=hush",
    ] {
        let error = locate(url).unwrap_err();
        assert!(!format!("{error:?}").contains("hu"), "{error}");
    }
    assert_eq!(redact_urls("GET http://id:hush@host/k?sig=hush in 1s"), "GET http://host/k in 1s");
    assert_eq!(cloud::Bucket::parse("s3", "b/day-?/key=1").map(|(_, key)| key).unwrap(), "day-?/key=1");
}

#[test]
fn the_local_store_creates_once_and_leaves_no_drafts() {
    let folder = tempfile::tempdir().unwrap();
    let root = locate(folder.path().to_str().unwrap()).unwrap();
    let [a, b, c] = ["x/a", "y/b", "y/c"].map(|name| root.join(name).unwrap().path);
    let store = &root.store;
    futures::executor::block_on(async {
        store.put_opts(&a, "one".into(), PutMode::Create.into()).await.unwrap();
        let again = store.put_opts(&a, "two".into(), PutMode::Create.into()).await;
        assert!(matches!(again, Err(object_store::Error::AlreadyExists { .. })));
        let mut parts = store.put_multipart(&b).await.unwrap();
        let (first, second) = (parts.put_part("ab".into()), parts.put_part("c".into()));
        second.await.and(first.await).unwrap();
        assert!(store.head(&b).await.is_err());
        parts.complete().await.unwrap();
        assert!(store.copy_if_not_exists(&a, &b).await.is_err());
        store.copy(&a, &c).await.unwrap();
        store.rename(&b, &a).await.unwrap();
    });
    assert_eq!(std::fs::read(folder.path().join("x/a")).unwrap(), b"abc");
    assert_eq!(std::fs::read(folder.path().join("y/c")).unwrap(), b"one");
    assert_eq!(["x", "y"].map(|name| std::fs::read_dir(folder.path().join(name)).unwrap().count()), [1, 1]);
}

#[test]
fn a_large_upload_arrives_whole() {
    let (folder, mut stores) = (tempfile::tempdir().unwrap(), StoreRegistry::default());
    stores.register("memory://b", Arc::new(InMemory::new()));
    let bytes = b"0123456".repeat(4 << 20);
    for root in ["memory://b", folder.path().to_str().unwrap()] {
        let file = stores.locate(root).unwrap().join("a/b").unwrap();
        let mut upload = FileUpload::new(file.clone()).unwrap();
        bytes.chunks(3_000_000).for_each(|part| upload.write(part).unwrap());
        upload.finish().unwrap();
        assert!(file.read_range(0..bytes.len() as u64).unwrap() == bytes);
    }
}

#[test]
#[cfg(unix)]
fn only_dead_jobs_that_cannot_resume_lose_their_staged_files() {
    let folder = tempfile::tempdir().unwrap();
    let root = locate(folder.path().to_str().unwrap()).unwrap();
    let staged = |id, resumable| {
        let staging = StagingFolder::new(&root, id, 0, resumable).unwrap();
        staging.create_and_lock().unwrap();
        let file = staging.locate_file(&staging.create_file().unwrap().0).unwrap();
        (staging, file)
    };
    let (dead, resumable, alive) = (staged("a", false).1, staged("b", true).1, staged("c", false));
    staged("d", false);
    assert_eq!([dead, resumable, alive.1].map(|file| file.size().unwrap().is_some()), [false, true, true]);
}
