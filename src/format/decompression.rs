//! Reading of zstd and gzip.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use parking_lot::Mutex;
use zstd::stream::raw::Operation;
use zstd::stream::zio;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective, WriteBuf};

use super::Malformed;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A window of 128 MiB is the most that Arius reads.
const MAX_WINDOW_LOG: u32 = 27;
const MAX_IDLE_CONTEXTS: usize = 8;
/// A context holds on to the window of its last frame, so only those that read small blobs are kept.
const MAX_IDLE_CONTEXT_BYTES: usize = 512 * 1024;

type IdleContexts = Arc<Mutex<Vec<DCtx<'static>>>>;

/// Decodes any number of bodies at once. It reuses zstd's contexts, since a new one costs about as much as decoding a
/// small blob.
#[derive(Default)]
pub struct Decompressor {
    idle: IdleContexts,
}

impl Decompressor {
    /// Decodes zstd or gzip, whichever `body` starts as. An empty body decodes to nothing.
    pub fn open<'a>(&self, mut body: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        let mut magic = Vec::new();
        body.by_ref().take(ZSTD_MAGIC.len() as u64).read_to_end(&mut magic)?;
        if magic.is_empty() {
            return Ok(Box::new(io::empty()));
        }
        let is_zstd = magic == ZSTD_MAGIC;
        let is_gzip = magic.starts_with(&GZIP_MAGIC);
        let body = Read::chain(io::Cursor::new(magic), body);
        if is_zstd {
            Ok(Box::new(zio::Reader::new(body, LentContext::new(&self.idle)?)))
        } else if is_gzip {
            Ok(Box::new(flate2::bufread::MultiGzDecoder::new(body)))
        } else {
            Err(Malformed::new("neither zstd nor gzip").into())
        }
    }
}

/// A context that goes back to the idle ones when it is dropped.
struct LentContext {
    context: Option<DCtx<'static>>,
    idle: IdleContexts,
}

impl LentContext {
    fn new(idle: &IdleContexts) -> io::Result<Self> {
        let used = idle.lock().pop();
        let mut context = used.or_else(DCtx::try_create).ok_or(io::ErrorKind::OutOfMemory)?;
        // Its last body may have been damaged, or left half read.
        context.reset(ResetDirective::SessionOnly).map_err(zstd_error)?;
        context.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG)).map_err(zstd_error)?;
        Ok(Self { context: Some(context), idle: idle.clone() })
    }
}

impl Operation for LentContext {
    fn run<C: WriteBuf + ?Sized>(
        &mut self,
        input: &mut InBuffer<'_>,
        output: &mut OutBuffer<'_, C>,
    ) -> io::Result<usize> {
        let context = self.context.as_mut().expect("only dropping takes the context");
        context.decompress_stream(output, input).map_err(zstd_error)
    }

    fn finish<C: WriteBuf + ?Sized>(&mut self, _: &mut OutBuffer<'_, C>, finished_frame: bool) -> io::Result<usize> {
        if finished_frame { Ok(0) } else { Err(io::Error::new(io::ErrorKind::UnexpectedEof, "incomplete frame")) }
    }
}

impl Drop for LentContext {
    fn drop(&mut self) {
        let Some(context) = self.context.take_if(|context| context.sizeof() <= MAX_IDLE_CONTEXT_BYTES) else { return };
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_CONTEXTS {
            idle.push(context);
        }
    }
}

fn zstd_error(code: zstd_safe::ErrorCode) -> io::Error {
    let is_out_of_memory = zstd_safe::is_error_kind(code, ZSTD_ErrorCode::ZSTD_error_memory_allocation);
    let kind = if is_out_of_memory { io::ErrorKind::OutOfMemory } else { io::ErrorKind::InvalidData };
    io::Error::new(kind, zstd_safe::get_error_name(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_and_frame(length: usize) -> (Vec<u8>, Vec<u8>) {
        let mut random = fastrand::Rng::with_seed(length as u64);
        let text: Vec<u8> = (0..length).map(|_| random.u8(..4)).collect();
        let frame = zstd::bulk::compress(&text, 1).unwrap();
        (text, frame)
    }

    fn decode(decompressor: &Decompressor, body: &[u8]) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        decompressor.open(body)?.read_to_end(&mut text)?;
        Ok(text)
    }

    #[test]
    fn a_body_that_was_cut_damaged_or_half_read_leaves_nothing_in_the_next() {
        let decompressor = Decompressor::default();
        let (_, earlier) = text_and_frame(9_000);
        let (text, frame) = text_and_frame(5_000);

        decode(&decompressor, &earlier[..earlier.len() - 1]).unwrap_err();
        assert_eq!(decode(&decompressor, &frame).unwrap(), text);

        decode(&decompressor, &[&earlier, b"trailing bytes".as_slice()].concat()).unwrap_err();
        assert_eq!(decode(&decompressor, &frame).unwrap(), text);

        decompressor.open(earlier.as_slice()).unwrap().read_exact(&mut [0; 10]).unwrap();
        assert_eq!(decode(&decompressor, &frame).unwrap(), text);

        assert_eq!(decompressor.idle.lock().len(), 1);
    }

    #[test]
    fn frames_that_follow_each_other_are_one_text() {
        let (first_text, first) = text_and_frame(100);
        let (second_text, second) = text_and_frame(300_000);
        let text = decode(&Decompressor::default(), &[first, second].concat()).unwrap();
        assert!(text == [first_text, second_text].concat());
    }

    #[test]
    fn few_contexts_are_kept_and_none_with_a_large_window() {
        let decompressor = Decompressor::default();
        let (_, large) = text_and_frame(2 << 20);
        decode(&decompressor, &large).unwrap();
        assert!(decompressor.idle.lock().is_empty());

        let (_, small) = text_and_frame(100);
        let readers: Vec<_> = (0..2 * MAX_IDLE_CONTEXTS).map(|_| decompressor.open(small.as_slice())).collect();
        drop(readers);
        assert_eq!(decompressor.idle.lock().len(), MAX_IDLE_CONTEXTS);
    }
}
