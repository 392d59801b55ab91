//! Piece lists that no archive would write are refused by the real binary, in bounded memory and time.

use arius_run::format::layout::{SEGMENTS, TREES};

use crate::limits::{CHECK, RESTORE, TIME, bomb, capped, every_command_ends, set_root};
use crate::support::files::names_in;
use crate::support::forge::{Forge, plain_hash};

const PIECE: u64 = 32 << 10;

/// A list, and the number of bytes that it claims to stand for.
#[derive(Clone)]
struct List {
    hash: String,
    size: u64,
}

/// Each of its pieces claims to have `size` bytes, and has five.
fn of_pieces(forge: &Forge, count: u64, size: u64) -> List {
    let line = |position| format!("{} F {TIME} {TIME} {position:04}-{size}.p16\n", plain_hash(b"small"));
    List { hash: forge.add(TREES, &(0..count).map(line).collect::<String>()), size: count * size }
}

fn of_lists(forge: &Forge, count: u64, List { hash, size }: List) -> List {
    let line = |position| format!("{hash} D {position:04}-{size}.p16/\n");
    List { hash: forge.add(TREES, &(0..count).map(line).collect::<String>()), size: count.saturating_mul(size) }
}

/// Makes the snapshot's only file a split one, whose attributes agree with what its list claims.
#[track_caller]
fn assert_refused(cause: &str, forge_list: impl Fn(&Forge) -> List) {
    let forge = Forge::new();
    let List { hash, size } = forge_list(&forge);
    set_root(&forge, forge.add(TREES, &format!("{hash} D file~{}.arius-run/\n", plain_hash(b"pieces/file"))));
    let segment = forge.add(SEGMENTS, &format!("d 0755 0 0 0 0 0 .\nf 0644 0 0 0 0 {size} file\n"));
    forge.edit_snapshot(|snapshot| {
        snapshot["ariusRun"]["attributes"] = forge.add(SEGMENTS, &format!("{segment} \n")).into();
        snapshot["fileCount"] = 1.into();
        snapshot["originalSize"] = size.into();
    });
    capped(&forge.0, RESTORE).exits(1).says("file: not restored").says(cause);
    assert_eq!(names_in(forge.0.path("restored")), [""; 0]);
    capped(&forge.0, CHECK).exits(1);
    capped(&forge.0, "cat plan.toml file").exits(1);
    // A lone pointer makes an archive follow the list too.
    forge.0.write("file.pointer.arius", &hash);
    every_command_ends(&forge.0);
}

#[test]
fn lists_that_expand_to_billions_of_pieces_are_refused() {
    assert_refused("expands to more than the limit", |forge| {
        (0..2).fold(of_pieces(forge, 1024, PIECE), |below, _| of_lists(forge, 1024, below))
    });
    assert_refused("more than the limit of 256 TiB", |forge| {
        (0..3).fold(of_pieces(forge, 1024, PIECE), |below, _| of_lists(forge, 1024, below))
    });
    assert_refused("shorter than any", |forge| {
        (0..3).fold(of_pieces(forge, 1, 5), |below, _| of_lists(forge, 1024, below))
    });
}

#[test]
fn pieces_of_the_greatest_length_cannot_fill_the_plan_either() {
    assert_refused("expands to more than the limit", |forge| {
        of_lists(forge, 64, of_lists(forge, 1024, of_pieces(forge, 1024, 4 << 20)))
    });
}

#[test]
fn a_list_that_is_too_deep_or_too_long_is_refused() {
    assert_refused("deeper than the limit", |forge| {
        (0..20).fold(of_pieces(forge, 1, 5), |below, _| of_lists(forge, 1, below))
    });
    assert_refused("more than the limit", |forge| {
        let list = of_pieces(forge, 1, 5);
        forge.set_body(&format!("{TREES}{}", list.hash), &bomb()[..20_000]);
        list
    });
}

#[test]
fn a_wrong_length_at_any_level_is_refused() {
    assert_refused("wrong length for a piece", |forge| of_pieces(forge, 2, PIECE));
    assert_refused("another length", |forge| of_lists(forge, 1, List { size: 6, ..of_pieces(forge, 1, 5) }));
    assert_refused("lists 5 bytes for a file of 6", |forge| List { size: 6, ..of_pieces(forge, 1, 5) });
}
