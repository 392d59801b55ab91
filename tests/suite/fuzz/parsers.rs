//! Each parser's valid inputs, and what must hold for anything that it accepts.

use std::io::{Read, Write};
use std::path::{Component, Path};

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use arius_run::format::config::{Config, SecretKind};
use arius_run::format::decompression::Decompressor;
use arius_run::format::envelope::{Keyring, open_cbc};
use arius_run::format::filetree::{Child, FileLine, stored_time};
use arius_run::format::key::{RecoveryKey, WrappedKey};
use arius_run::format::pieces::{ListKind, MAX_FILE, MAX_PIECE, PieceList};
use arius_run::format::pointer::Pointer;
use arius_run::format::snapshot::Snapshot;
use arius_run::format::{ChunkHash, attributes, bundle, shard};

use super::fuzz;
use crate::support::forge::{plain_hash, with_checksum, without_checksum};
use crate::support::sandbox::noise;

/// `$a` and `$b` stand for two hashes.
fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.replace("$a", &"1a".repeat(32)).replace("$b", &"f0".repeat(32)).into()).collect()
}

fn stays_inside(path: &[u8]) -> bool {
    let as_path = Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path));
    !path.contains(&0) && as_path.components().all(|part| matches!(part, Component::Normal(_)))
}

#[test]
fn envelopes() {
    let keyring = Keyring::new(RecoveryKey::generate().as_str().as_bytes());
    let plains = [Vec::new(), noise(1, 40), noise(2, 300)];
    let seal = |plain: &Vec<u8>| {
        let mut body = Vec::new();
        let mut sealer = keyring.sealer(&mut body);
        for block in plain.chunks(100) {
            sealer.seal(block, &mut body).unwrap();
        }
        sealer.finish(&mut body).unwrap();
        body
    };
    fuzz("envelope", plains.iter().map(seal).collect(), |body| {
        // A count of iterations that is allowed and high would only make this slow.
        let iterations = body.get(22..26).map_or(0, |bytes| u32::from_le_bytes(bytes.try_into().unwrap()));
        if (100..=10_000_000).contains(&iterations) {
            return false;
        }
        let mut plain = Vec::new();
        let opened = keyring.open(body).and_then(|mut reader| reader.read_to_end(&mut plain)).is_ok();
        assert!(plains.iter().any(|sealed| if opened { *sealed == plain } else { sealed.starts_with(&plain) }));
        opened
    });
}

/// CBC has no tag, so the library's own unpadding says what must be accepted. The key is given, since deriving one
/// for each case would take minutes.
#[test]
fn cbc_envelopes() {
    let key = [7; 32];
    let iv = [7; 16];
    let seal = |length: usize| {
        let mut buffer = noise(1, length + 16);
        let cipher = cbc::Encryptor::<aes::Aes256>::new(&key.into(), &iv.into());
        cipher.encrypt_padded::<Pkcs7>(&mut buffer, length).unwrap().to_vec()
    };
    let check = |blocks: &[u8]| {
        let mut plain = Vec::new();
        let opened = open_cbc(&[7; 48], blocks).and_then(|mut reader| reader.read_to_end(&mut plain)).is_ok();
        let mut buffer = blocks.to_vec();
        let cipher = cbc::Decryptor::<aes::Aes256>::new(&key.into(), &iv.into());
        assert!(opened.then_some(&plain[..]) == cipher.decrypt_padded::<Pkcs7>(&mut buffer).ok());
        opened
    };
    fuzz("CBC envelope", [0, 15, 16, 300].map(seal).into(), check);
    // Around the end of the first piece that is read.
    for blocks in [65_519, 65_520, 65_535, 65_536].map(seal) {
        assert!(check(&blocks) && !check(&blocks[..blocks.len() - 1]));
        check(&blocks[..blocks.len() - 16]);
    }
}

#[test]
fn compressed_frames() {
    let text = [b"a line\n".repeat(50), noise(1, 60)].concat();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(&text).unwrap();
    let decompressor = Decompressor::default();
    fuzz("compression", vec![zstd::encode_all(&text[..], 1).unwrap(), gzip.finish().unwrap()], |frame| {
        let decoded = decompressor.open(frame);
        decoded.and_then(|reader| std::io::copy(&mut reader.take(1 << 20), &mut std::io::sink())).is_ok()
    });
}

#[test]
fn filetree_lines() {
    let lines = [
        "$a F 2023-11-14T22:13:20.1234567+00:00 1969-01-01T00:00:00.5000000+00:00 a photo.jpg\n",
        "$b D caf\u{e9}/\r\n",
        &format!("$a D disk.img~{}.arius-run/\n", plain_hash(b"pieces/disk.img")),
    ];
    fuzz("filetree", texts(&lines), |line| {
        let Ok((child, name)) = Child::parse(line) else { return false };
        assert!(stays_inside(name.as_bytes()) && !name.contains('/') && !name.is_empty());
        let stored = match child {
            Child::File(file) => Child::File(FileLine {
                created: stored_time(file.created),
                modified: stored_time(file.modified),
                ..file
            }),
            folder => folder,
        };
        let mut written = Vec::new();
        child.write(name, &mut written);
        assert_eq!(Child::parse(&written), Ok((stored, name)));
        true
    });
}

#[test]
fn piece_lists() {
    let piece = "F 2000-01-01T00:00:00.0000000+00:00 2000-01-01T00:00:00.0000000+00:00";
    let of_pieces = format!("$a {piece} 0000-4194304.p16\n$b {piece} 0001-7.p16\n");
    fuzz("piece list", texts(&[&of_pieces, "$a D 0000-9000000.p20/\n$b D 0001-99999999999999.p20/\n"]), |text| {
        let Ok(list) = PieceList::parse(text) else { return false };
        let longest = if list.kind == ListKind::OfPieces { MAX_PIECE as u64 } else { MAX_FILE };
        assert!((1..=MAX_FILE).contains(&list.size()));
        assert!(list.entries.iter().all(|entry| (1..=longest).contains(&entry.size)));
        assert_eq!(PieceList::parse(&list.write()), Ok(list));
        true
    });
}

#[test]
fn shards() {
    fuzz("shard", texts(&["$a 100 80 1\n$b $a 5 4000 4\n", "\u{feff}# remark\r\n$b 0 9 2\r\n"]), |text| {
        let Ok(entries) = shard::parse(text) else { return false };
        assert!(entries.is_sorted_by(|left, right| left.content < right.content));
        assert_eq!(shard::parse(&shard::write(&entries)), Ok(entries));
        true
    });
}

#[test]
fn snapshots() {
    const NAME: &str = "2027-01-02T132333.124Z";
    let arius = r#"{"timestamp":"2027-01-02T13:23:33.124+00:00","rootHash":"$a","fileCount":2,"originalSize":9,"ariusVersion":"7""#;
    let ours = r#","ariusRun":{"job":"j","host":"h","source":"/a%20b","mounts":["","m"],"sequence":3,"previous":"2026-01-02T132333.124Z","complete":true,"onlyCopy":false,"protects":["p"],"adoptsArius":false,"attributes":"$b","attributesChecksum":"00","indexChecksum":null}"#;
    fuzz("snapshot", texts(&[&format!("{arius}}}"), &format!("{arius}{ours}}}")]), |json| {
        let Ok(snapshot) = Snapshot::parse(NAME, json) else { return false };
        assert_eq!(Snapshot::parse(NAME, &snapshot.to_json()), Ok(snapshot));
        true
    });
}

#[test]
fn bundle_manifests() {
    let tar = ChunkHash([0x1a; 32]);
    fuzz("bundle manifest", texts(&["tar $a\n$b 100\n$a 0\n"]), |text| {
        let Ok(members) = bundle::parse_manifest(tar, text) else { return false };
        assert_eq!(bundle::parse_manifest(tar, &bundle::write_manifest(tar, &members)), Ok(members));
        true
    });
}

#[test]
fn attribute_segments() {
    let segments = [
        "d 0755 0 0 5 6 0 .\nf 4644 1000 100 -7 999 12 a%20b link=0123456789abcdef0123456789abcdef sparse=1\n",
        "l 0777 0 0 1 0 0 d/l target=../%FF\nc 0600 0 0 1 0 259 e xattr=user.a=%00b xattr=user.b=\n",
    ];
    fuzz("attributes", texts(&segments), |text| {
        let Ok(lines) = attributes::parse_segment(text) else { return false };
        assert!(lines.iter().all(|line| stays_inside(&line.path)));
        let mut written = Vec::new();
        for line in &lines {
            line.record.write(&line.path, &mut written);
        }
        assert_eq!(attributes::parse_segment(&written), Ok(lines));
        true
    });
}

#[test]
fn only_a_symlink_has_a_target() {
    assert!(attributes::parse_segment(b"f 0644 0 0 0 0 0 file target=elsewhere\n").is_err());
}

#[test]
fn attribute_lists() {
    fuzz("attribute list", texts(&["$a \n$b %00a%00b\n$a %00c\n"]), |text| {
        let Ok(segments) = attributes::parse_list(text) else { return false };
        let mut written = Vec::new();
        for segment in &segments {
            segment.write(&mut written);
        }
        assert_eq!(attributes::parse_list(&written), Ok(segments));
        true
    });
}

#[test]
fn pointers() {
    fuzz("pointer", texts(&["$a", "\u{feff}$b\r\n", r#"{"BinaryHash":"$a"}"#]), |bytes| {
        let Some(Pointer { content, .. }) = Pointer::parse(bytes) else { return false };
        assert_eq!(Pointer::parse(&content.digits()), Some(Pointer { content, legacy: false }));
        true
    });
}

/// The checksum is made after the mutation, or it would stop nearly every input.
#[test]
fn configs() {
    let original = Config::new([7; 16], SecretKind::None, false, b"");
    fuzz("config", vec![without_checksum(&original.to_bytes())], |json| {
        let bytes = with_checksum(json);
        let format = Config::format_of(&bytes);
        let parsed = Config::parse(&bytes);
        assert!(Config::parse(json).is_err());
        let Ok(config) = parsed else { return false };
        assert_eq!((config.to_bytes(), format), (bytes, Some(config.format.into())));
        assert_eq!(config.accepts(b""), config == original);
        true
    });
}

#[test]
fn wrapped_keys() {
    let config = Config::new([7; 16], SecretKind::None, false, b"");
    let wrapped = WrappedKey::new(&RecoveryKey::generate(), "passphrase", config, 1).unwrap();
    let json = String::from_utf8(without_checksum(&wrapped.to_bytes())).unwrap();
    let cheap = r#""memoryKib":8,"passes":1,"lanes":1}"#;
    fuzz("wrapped key", vec![json.replace(r#""memoryKib":65536,"passes":3,"lanes":4}"#, cheap).into()], |json| {
        let bytes = with_checksum(json);
        let Ok(wrapped) = WrappedKey::parse(&bytes) else { return false };
        assert_eq!(wrapped.to_bytes(), bytes);
        assert!(!String::from_utf8_lossy(json).contains(cheap) || wrapped.open("passphrase").unwrap().is_none());
        true
    });
}
