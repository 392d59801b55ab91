//! A blob of the bare program: zstd frames of level 1, each encrypted and written after its length.

use std::fs::File;
use std::io::{Read, Write};

use anyhow::{Result, anyhow, ensure};
use ring::aead::{Aad, LessSafeKey, Nonce};
use zstd::bulk::{Compressor, Decompressor};

use super::write_behind;

const FRAME_SIZE: usize = 1 << 20;

/// Nothing here is secret, so one nonce will do.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

pub struct FrameWriter<'a> {
    key: &'a LessSafeKey,
    blob: &'a File,
    compressor: Compressor<'static>,
    decompressor: Decompressor<'static>,
    plain: Vec<u8>,
    filled: usize,
    frame: Vec<u8>,
    decoded: Vec<u8>,
}

impl<'a> FrameWriter<'a> {
    pub fn new(key: &'a LessSafeKey, blob: &'a File) -> Result<Self> {
        Ok(Self {
            key,
            blob,
            compressor: Compressor::new(1)?,
            decompressor: Decompressor::new()?,
            plain: vec![0; FRAME_SIZE],
            filled: 0,
            frame: Vec::with_capacity(2 * FRAME_SIZE),
            decoded: Vec::with_capacity(FRAME_SIZE),
        })
    }

    /// Gives `fill` the places of the next `length` bytes.
    pub fn write(&mut self, mut length: usize, mut fill: impl FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        while length > 0 {
            let part = length.min(FRAME_SIZE - self.filled);
            fill(&mut self.plain[self.filled..self.filled + part])?;
            self.filled += part;
            length -= part;
            if self.filled == FRAME_SIZE {
                self.end_frame()?;
            }
        }
        Ok(())
    }

    pub fn end_frame(&mut self) -> Result<()> {
        let plain = &self.plain[..std::mem::take(&mut self.filled)];
        self.compressor.compress_to_buffer(plain, &mut self.frame)?;
        self.decompressor.decompress_to_buffer(&self.frame, &mut self.decoded)?;
        ensure!(self.decoded == plain, "a frame decodes to other bytes");
        let sealed = self.key.seal_in_place_append_tag(nonce(), Aad::empty(), &mut self.frame);
        sealed.map_err(|_| anyhow!("a frame cannot be encrypted"))?;
        self.blob.write_all(&(self.frame.len() as u32).to_le_bytes())?;
        self.blob.write_all(&self.frame)?;
        write_behind(self.blob, 0)
    }
}

pub struct FrameReader<'a> {
    key: &'a LessSafeKey,
    blob: File,
    decompressor: Decompressor<'static>,
    frame: Vec<u8>,
    plain: Vec<u8>,
    consumed: usize,
}

impl<'a> FrameReader<'a> {
    pub fn new(key: &'a LessSafeKey, blob: File) -> Result<Self> {
        let decompressor = Decompressor::new()?;
        let plain = Vec::with_capacity(FRAME_SIZE);
        Ok(Self { key, blob, decompressor, frame: vec![0; 2 * FRAME_SIZE], plain, consumed: 0 })
    }

    /// Gives `sink` the next `length` bytes.
    pub fn read(&mut self, mut length: usize, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while length > 0 {
            if self.consumed == self.plain.len() {
                self.next_frame()?;
            }
            let part = length.min(self.plain.len() - self.consumed);
            sink(&self.plain[self.consumed..self.consumed + part])?;
            self.consumed += part;
            length -= part;
        }
        Ok(())
    }

    fn next_frame(&mut self) -> Result<()> {
        let mut length = [0; 4];
        self.blob.read_exact(&mut length)?;
        let sealed = &mut self.frame[..u32::from_le_bytes(length) as usize];
        self.blob.read_exact(sealed)?;
        let frame = self.key.open_in_place(nonce(), Aad::empty(), sealed).map_err(|_| anyhow!("a frame is damaged"))?;
        self.decompressor.decompress_to_buffer(frame, &mut self.plain)?;
        self.consumed = 0;
        Ok(())
    }
}
