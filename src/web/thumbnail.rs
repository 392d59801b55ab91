//! Makes a small picture of an image. The browser gets only pixels that were encoded here, and never the file itself.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use crate::format::path::TreePath;

pub(super) const MAX_FILE_BYTES: u64 = 64 << 20;
/// Enough for a photo of 64 megapixels.
const MAX_DECODED_BYTES: u64 = 192 << 20;
const MAX_SIDE: u32 = 32_768;
const JPEG_QUALITY: u8 = 85;
const EXTENSIONS: [&str; 5] = [".jpg", ".jpeg", ".png", ".gif", ".webp"];

pub(super) struct Thumbnail {
    pub(super) format: ImageFormat,
    pub(super) bytes: Vec<u8>,
}

pub(super) fn is_image_name(path: &TreePath) -> bool {
    let name = path.file_name().to_ascii_lowercase();
    EXTENSIONS.iter().any(|extension| name.ends_with(extension.as_bytes()))
}

/// The picture fits in a square of `side` pixels, and stands upright.
pub(super) fn make(file: &[u8], side: u32) -> Result<Thumbnail, ImageError> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    limits.max_image_width = Some(MAX_SIDE);
    limits.max_image_height = Some(MAX_SIDE);
    let mut reader = ImageReader::new(Cursor::new(file)).with_guessed_format()?;
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    // A decoder holds only its own buffers to the limit, and not the image that it fills.
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    if image.width() > side || image.height() > side {
        image = image.thumbnail(side, side);
    }
    image.apply_orientation(orientation);

    let mut bytes = Vec::new();
    if image.color().has_alpha() {
        image.into_rgba8().write_to(&mut Cursor::new(&mut bytes), ImageFormat::Png)?;
        return Ok(Thumbnail { format: ImageFormat::Png, bytes });
    }
    image.into_rgb8().write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?;
    Ok(Thumbnail { format: ImageFormat::Jpeg, bytes })
}
