//! zstd frames that are proved to decode as they are written, and reading of zstd and gzip.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use anyhow::{Result, anyhow, ensure};
use bytes::{Buf, Bytes};
use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective as Directive;
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, InBuffer, OutBuffer, ResetDirective};

use super::Malformed;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// 128 MiB, the most that Arius reads.
const LARGEST_WINDOW_LOG: u32 = 27;
const BUFFER: usize = 128 * 1024;
/// What one compression thread takes at a time. Memory in flight is a small multiple of this for each thread.
const JOB: u32 = 1 << 20;

pub fn decompress<'a>(mut body: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    body.by_ref().take(4).read_to_end(&mut magic)?;
    let (is_empty, is_zstd, is_gzip) = (magic.is_empty(), magic == ZSTD_MAGIC, magic.starts_with(&GZIP_MAGIC));
    let body = Read::chain(io::Cursor::new(magic), body);
    if is_zstd {
        let mut decoder = zstd::Decoder::with_buffer(body)?;
        decoder.window_log_max(LARGEST_WINDOW_LOG)?;
        Ok(Box::new(decoder))
    } else if is_gzip {
        Ok(Box::new(flate2::bufread::MultiGzDecoder::new(body)))
    } else if is_empty {
        Ok(Box::new(io::empty()))
    } else {
        Err(Malformed::new("neither zstd nor gzip").into())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct FrameOptions {
    pub level: i32,
    /// The exact length of the input, if known.
    pub size: Option<u64>,
    /// Zero compresses on the calling thread.
    pub threads: u32,
    pub checksum: bool,
}

/// Writes one frame at a time. Each piece of output is decoded and compared with the input before it is handed on.
pub struct Compressor {
    context: CCtx<'static>,
    output: Vec<u8>,
    verifier: Verifier,
}

impl Default for Compressor {
    fn default() -> Self {
        Self { context: CCtx::create(), output: Vec::with_capacity(BUFFER + 1024), verifier: Verifier::default() }
    }
}

impl Compressor {
    pub fn begin(&mut self, options: FrameOptions) -> Result<()> {
        checked(self.context.reset(ResetDirective::SessionOnly))?;
        for parameter in [
            CParameter::CompressionLevel(options.level),
            CParameter::ChecksumFlag(options.checksum),
            CParameter::NbWorkers(options.threads),
            CParameter::JobSize(JOB),
        ] {
            checked(self.context.set_parameter(parameter))?;
        }
        checked(self.context.set_pledged_src_size(options.size))?;
        self.verifier.reset()
    }

    pub fn write(&mut self, input: Bytes, sink: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.verifier.expect(input.clone());
        let mut input = InBuffer::around(&input);
        while input.pos() < input.src.len() {
            self.step(&mut input, Directive::ZSTD_e_continue, sink)?;
        }
        Ok(())
    }

    /// Writes the last of the input, and fails unless the frame decodes to all the input and nothing else.
    pub fn finish(&mut self, input: Bytes, sink: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.verifier.expect(input.clone());
        let mut input = InBuffer::around(&input);
        while self.step(&mut input, Directive::ZSTD_e_end, sink)? > 0 {}
        self.verifier.finish()
    }

    fn step(
        &mut self,
        input: &mut InBuffer<'_>,
        directive: Directive,
        sink: &mut impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<usize> {
        self.output.clear();
        let unflushed =
            checked(self.context.compress_stream2(&mut OutBuffer::around(&mut self.output), input, directive))?;
        if !self.output.is_empty() {
            self.verifier.verify(&self.output)?;
            sink(&self.output)?;
        }
        Ok(unflushed)
    }
}

struct Verifier {
    context: DCtx<'static>,
    /// The input that has not come back out of the decoder yet.
    expected: VecDeque<Bytes>,
    decoded: Vec<u8>,
    frame_ended: bool,
}

impl Default for Verifier {
    fn default() -> Self {
        Self {
            context: DCtx::create(),
            expected: VecDeque::new(),
            decoded: Vec::with_capacity(BUFFER),
            frame_ended: false,
        }
    }
}

impl Verifier {
    const MISMATCH: &str =
        "compressed data did not decode to the original, so it was not stored; test this machine's memory";

    fn reset(&mut self) -> Result<()> {
        self.expected.clear();
        self.frame_ended = false;
        checked(self.context.reset(ResetDirective::SessionOnly)).map(drop)
    }

    fn expect(&mut self, input: Bytes) {
        self.expected.extend(Some(input).filter(|input| !input.is_empty()));
    }

    fn verify(&mut self, compressed: &[u8]) -> Result<()> {
        let mut input = InBuffer::around(compressed);
        loop {
            ensure!(!self.frame_ended, Self::MISMATCH);
            self.decoded.clear();
            let hint = self.context.decompress_stream(&mut OutBuffer::around(&mut self.decoded), &mut input);
            self.frame_ended = hint.map_err(|_| anyhow!(Self::MISMATCH))? == 0;
            let mut decoded = self.decoded.as_slice();
            while !decoded.is_empty() {
                let original = self.expected.front_mut().ok_or_else(|| anyhow!(Self::MISMATCH))?;
                let length = original.len().min(decoded.len());
                ensure!(original[..length] == decoded[..length], Self::MISMATCH);
                original.advance(length);
                decoded.advance(length);
                self.expected.pop_front_if(|original| original.is_empty());
            }
            let drained = self.frame_ended || self.decoded.len() < self.decoded.capacity();
            if drained && input.pos() == compressed.len() {
                return Ok(());
            }
        }
    }

    fn finish(&self) -> Result<()> {
        ensure!(self.frame_ended && self.expected.is_empty(), Self::MISMATCH);
        Ok(())
    }
}

fn checked(outcome: zstd_safe::SafeResult) -> Result<usize> {
    outcome.map_err(|code| anyhow!("zstd: {}", zstd_safe::get_error_name(code)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPTIONS: FrameOptions = FrameOptions { level: 1, size: None, threads: 0, checksum: false };

    #[test]
    fn a_frame_that_decodes_to_other_bytes_never_finishes() {
        for stray in ["x", "the input and more"] {
            let mut compressor = Compressor::default();
            compressor.begin(OPTIONS).unwrap();
            compressor.verifier.expect(Bytes::from(stray));
            let error = compressor.finish(Bytes::from("the input"), &mut |_| Ok(())).unwrap_err();
            assert_eq!(error.to_string(), Verifier::MISMATCH);
        }
    }

    #[test]
    fn one_wrong_byte_is_noticed_before_any_output_is_handed_on() {
        let mut compressor = Compressor::default();
        compressor.begin(OPTIONS).unwrap();
        let mut sink = |_: &[u8]| panic!("unverified output");
        compressor.write(Bytes::from("the input"), &mut sink).unwrap();
        compressor.verifier.expected[0] = Bytes::from("the inpuT");
        assert_eq!(compressor.finish(Bytes::new(), &mut sink).unwrap_err().to_string(), Verifier::MISMATCH);
    }

    #[test]
    fn frames_round_trip_with_and_without_threads() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut compressor = Compressor::default();
        for (threads, length) in [(0, 0), (0, BUFFER), (2, 0), (2, 5 << 20), (0, 3 * BUFFER + 1)] {
            let input: Bytes = (0..length).map(|_| random.u8(..4)).collect();
            let mut frame = Vec::new();
            let mut sink = |piece: &[u8]| Ok(std::io::Write::write_all(&mut frame, piece)?);
            compressor.begin(FrameOptions { threads, ..OPTIONS }).unwrap();
            compressor.write(input.slice(..length / 3), &mut sink).unwrap();
            compressor.finish(input.slice(length / 3..), &mut sink).unwrap();
            let mut output = Vec::new();
            decompress(frame.as_slice()).unwrap().read_to_end(&mut output).unwrap();
            assert!(output == input);
        }
    }
}
