//! Turns the pieces that either kind of envelope decrypts into one stream.

use std::io::{self, BufRead, Read};

use crate::format::Malformed;

pub(super) enum Piece {
    NotLast,
    Last,
}

pub(super) trait Decryptor {
    /// Replaces the content of `plain` with the next piece of plaintext.
    fn next_piece(&mut self, body: &mut impl Read, plain: &mut Vec<u8>) -> io::Result<Piece>;
}

enum ReaderState {
    Reading,
    Ended,
    /// A failure is final, so that no unauthenticated byte is ever served.
    Failed(Malformed),
}

pub(super) struct DecryptingReader<R, D> {
    body: R,
    decryptor: D,
    plain: Vec<u8>,
    /// How much of `plain` has been served.
    consumed: usize,
    state: ReaderState,
}

impl<R, D> DecryptingReader<R, D> {
    pub(crate) fn new(body: R, decryptor: D) -> Self {
        Self { body, decryptor, plain: Vec::new(), consumed: 0, state: ReaderState::Reading }
    }
}

impl<R: Read, D: Decryptor> BufRead for DecryptingReader<R, D> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while matches!(self.state, ReaderState::Reading) && self.consumed == self.plain.len() {
            self.consumed = 0;
            self.state = match self.decryptor.next_piece(&mut self.body, &mut self.plain) {
                Ok(Piece::NotLast) => ReaderState::Reading,
                Ok(Piece::Last) => ReaderState::Ended,
                Err(error) => ReaderState::Failed(Malformed::new(error)),
            };
        }
        if let ReaderState::Failed(malformed) = &self.state {
            return Err(malformed.clone().into());
        }
        Ok(&self.plain[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl<R: Read, D: Decryptor> Read for DecryptingReader<R, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

pub(super) fn read_array<const N: usize>(body: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    read_exactly(body, &mut bytes)?;
    Ok(bytes)
}

/// An envelope that ends early is malformed.
pub(super) fn read_exactly(body: &mut impl Read, buffer: &mut [u8]) -> io::Result<()> {
    match body.read_exact(buffer) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(cut_short()),
        other => other,
    }
}

pub(super) fn cut_short() -> io::Error {
    Malformed::new("it is cut short").into()
}
