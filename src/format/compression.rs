//! zstd frames that are proved to decode as they are written.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective as Directive;
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, InBuffer, OutBuffer, ResetDirective};

const BUFFER_SIZE: usize = 128 * 1024;
/// What one compression thread takes at a time. Memory in flight is a small multiple of this for each thread.
const JOB_SIZE: u32 = 1 << 20;
const WIDE_WINDOW_LOG: u32 = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CompressError {
    #[error("zstd: {0}")]
    Zstd(&'static str),
    #[error("compressed data did not decode to the original, so it was not stored; test this machine's memory")]
    Mismatch,
}

fn zstd_error(code: zstd_safe::ErrorCode) -> CompressError {
    CompressError::Zstd(zstd_safe::get_error_name(code))
}

/// How far back a frame can refer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    OfLevel,
    /// At least 4 MiB, and each thread takes that much at a time.
    Wide,
}

#[derive(Clone, Copy, Debug)]
pub struct FrameOptions {
    pub level: i32,
    /// The exact length of the input, if known.
    pub size: Option<u64>,
    /// Zero compresses on the calling thread.
    pub threads: u32,
    pub window: Window,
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
        Self { context: CCtx::create(), output: Vec::with_capacity(BUFFER_SIZE + 1024), verifier: Verifier::default() }
    }
}

impl Compressor {
    /// Starts a frame, and abandons any that is under way.
    pub(crate) fn begin(&mut self, options: FrameOptions) -> Result<(), CompressError> {
        self.context.reset(ResetDirective::SessionOnly).map_err(zstd_error)?;
        // Zero leaves it to the level, and from level 10 on that is at least as wide.
        let window_log = if options.window == Window::Wide && options.level < 10 { WIDE_WINDOW_LOG } else { 0 };
        let job_size = if options.window == Window::Wide { 1 << WIDE_WINDOW_LOG } else { JOB_SIZE };
        let parameters = [
            CParameter::CompressionLevel(options.level),
            CParameter::ChecksumFlag(options.checksum),
            CParameter::NbWorkers(options.threads),
            CParameter::JobSize(job_size),
            CParameter::WindowLog(window_log),
        ];
        for parameter in parameters {
            self.context.set_parameter(parameter).map_err(zstd_error)?;
        }
        self.context.set_pledged_src_size(options.size).map_err(zstd_error)?;
        self.verifier.reset()
    }

    /// It holds from the next job on, or for a frame without threads if that has had no input yet.
    pub(crate) fn set_level(&mut self, level: i32) -> Result<(), CompressError> {
        self.context.set_parameter(CParameter::CompressionLevel(level)).map_err(zstd_error)?;
        Ok(())
    }

    /// Compresses `input`, and gives `sink` whatever output is ready.
    pub fn write<E: From<CompressError>>(
        &mut self,
        input: Bytes,
        sink: &mut impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.verifier.expect(input.clone());
        let mut input = InBuffer::around(&input);
        while input.pos() < input.src.len() {
            self.step(&mut input, Directive::ZSTD_e_continue, sink)?;
        }
        Ok(())
    }

    /// Writes the last of the input, and fails unless the frame decodes to all the input and nothing else.
    pub fn finish<E: From<CompressError>>(
        &mut self,
        input: Bytes,
        sink: &mut impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.verifier.expect(input.clone());
        let mut input = InBuffer::around(&input);
        loop {
            let unflushed = self.step(&mut input, Directive::ZSTD_e_end, sink)?;
            if unflushed == 0 {
                break;
            }
        }
        self.verifier.finish()?;
        Ok(())
    }

    /// Fills the output buffer once. Returns how much output zstd still holds, at the least.
    fn step<E: From<CompressError>>(
        &mut self,
        input: &mut InBuffer<'_>,
        directive: Directive,
        sink: &mut impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<usize, E> {
        self.output.clear();
        let mut output = OutBuffer::around(&mut self.output);
        let unflushed = self.context.compress_stream2(&mut output, input, directive).map_err(zstd_error)?;
        if !self.output.is_empty() {
            self.verifier.verify(&self.output)?;
            sink(&self.output)?;
        }
        Ok(unflushed)
    }
}

/// Decodes a frame while it is being written, and compares the result with the input.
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
            decoded: Vec::with_capacity(BUFFER_SIZE),
            frame_ended: false,
        }
    }
}

impl Verifier {
    fn reset(&mut self) -> Result<(), CompressError> {
        self.expected.clear();
        self.frame_ended = false;
        self.context.reset(ResetDirective::SessionOnly).map_err(zstd_error)?;
        Ok(())
    }

    fn expect(&mut self, input: Bytes) {
        if !input.is_empty() {
            self.expected.push_back(input);
        }
    }

    fn verify(&mut self, compressed: &[u8]) -> Result<(), CompressError> {
        let mut input = InBuffer::around(compressed);
        loop {
            // No byte may follow the end of the frame.
            if self.frame_ended {
                return Err(CompressError::Mismatch);
            }
            self.decoded.clear();
            let mut output = OutBuffer::around(&mut self.decoded);
            let Ok(input_wanted) = self.context.decompress_stream(&mut output, &mut input) else {
                return Err(CompressError::Mismatch);
            };
            self.frame_ended = input_wanted == 0;
            self.compare_decoded()?;
            let is_drained = self.frame_ended || self.decoded.len() < self.decoded.capacity();
            if is_drained && input.pos() == compressed.len() {
                return Ok(());
            }
        }
    }

    /// Takes the decoded bytes off the front of the expected ones, and fails if they differ.
    fn compare_decoded(&mut self) -> Result<(), CompressError> {
        let mut decoded = self.decoded.as_slice();
        while !decoded.is_empty() {
            let original = self.expected.front_mut().ok_or(CompressError::Mismatch)?;
            let length = original.len().min(decoded.len());
            if original[..length] != decoded[..length] {
                return Err(CompressError::Mismatch);
            }
            original.advance(length);
            decoded.advance(length);
            if original.is_empty() {
                self.expected.pop_front();
            }
        }
        Ok(())
    }

    fn finish(&self) -> Result<(), CompressError> {
        if self.frame_ended && self.expected.is_empty() { Ok(()) } else { Err(CompressError::Mismatch) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::format::decompression::Decompressor;

    const OPTIONS: FrameOptions =
        FrameOptions { level: 1, size: None, threads: 0, window: Window::OfLevel, checksum: false };

    #[test]
    fn a_frame_that_decodes_to_other_bytes_never_finishes() {
        for stray in ["x", "the input and more"] {
            let mut compressor = Compressor::default();
            compressor.begin(OPTIONS).unwrap();
            compressor.verifier.expect(Bytes::from(stray));
            let error: CompressError = compressor.finish(Bytes::from("the input"), &mut |_| Ok(())).unwrap_err();
            assert_eq!(error, CompressError::Mismatch);
        }
    }

    #[test]
    fn one_wrong_byte_is_noticed_before_any_output_is_handed_on() {
        let mut compressor = Compressor::default();
        compressor.begin(OPTIONS).unwrap();
        let mut sink = |_: &[u8]| -> Result<(), CompressError> { panic!("unverified output") };
        compressor.write(Bytes::from("the input"), &mut sink).unwrap();
        compressor.verifier.expected[0] = Bytes::from("the inpuT");
        assert_eq!(compressor.finish(Bytes::new(), &mut sink), Err(CompressError::Mismatch));
    }

    #[test]
    fn frames_round_trip_with_and_without_threads() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut compressor = Compressor::default();
        for (threads, length) in [(0, 0), (0, BUFFER_SIZE), (2, 0), (2, 5 << 20), (0, 3 * BUFFER_SIZE + 1)] {
            let input: Bytes = (0..length).map(|_| random.u8(..4)).collect();
            let mut frame = Vec::new();
            let mut sink = |piece: &[u8]| -> Result<(), CompressError> {
                frame.extend_from_slice(piece);
                Ok(())
            };
            compressor.begin(FrameOptions { threads, ..OPTIONS }).unwrap();
            compressor.write(input.slice(..length / 3), &mut sink).unwrap();
            compressor.finish(input.slice(length / 3..), &mut sink).unwrap();
            let mut output = Vec::new();
            Decompressor::default().open(frame.as_slice()).unwrap().read_to_end(&mut output).unwrap();
            assert!(output == input);
        }
    }
}
