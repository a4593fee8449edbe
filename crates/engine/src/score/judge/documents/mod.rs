//! Turns a file that an agent made into text and images. Files are only parsed, within limits, and
//! nothing in them is run.

mod office;
mod pdf;
mod sheet;

use std::io::Cursor;

use bytes::Bytes;
use evalctl_base::text::decode;
use evalctl_gateway::model::Image;
use image::{ImageFormat, ImageReader};

/// The most that all the parts of one file may unpack to.
const MOST_UNPACKED_BYTES: usize = 64 << 20;
/// With base64's growth, this stays within the 5 MB that providers take.
const IMAGE_BYTES: usize = 3_700_000;
/// Anthropic refuses an image with a longer side.
const IMAGE_PIXELS: u32 = 8000;

const DOCUMENT_ENDINGS: &str = "pdf docx pptx xlsx xlsm png jpg jpeg gif webp";

pub enum Opened {
    Text(String),
    Image(Bytes),
    Document(Document),
    Program,
    /// Why, as the end of a sentence that starts with "which".
    Unreadable(String),
}

#[derive(Default)]
pub struct Document {
    pub text: String,
    /// Each with its name in the document.
    pub images: Vec<(String, Bytes)>,
    /// What it has that could not be read.
    pub gap: Option<String>,
}

pub fn has_document_name(path: &str) -> bool {
    let ending = path.rsplit('.').next().unwrap_or_default();
    DOCUMENT_ENDINGS
        .split(' ')
        .any(|own| own.eq_ignore_ascii_case(ending))
}

/// It goes by the content, whatever the file is called.
pub fn open(bytes: &Bytes) -> Opened {
    let convert: fn(&[u8]) -> anyhow::Result<Document> = if bytes.starts_with(b"%PDF-") {
        pdf::read
    } else if bytes.starts_with(b"PK\x03\x04") {
        office::read
    } else if Image::new(String::new(), bytes.clone()).is_some() {
        return Opened::Image(bytes.clone());
    } else {
        return match decode(bytes) {
            text if !text.contains('\0') => Opened::Text(text.into_owned()),
            _ if infer::is_app(bytes) => Opened::Program,
            _ => Opened::Unreadable("is neither text, an image nor a document".into()),
        };
    };
    // A parser that panics on an odd file must not take the attempt with it.
    let content: &[u8] = bytes;
    match std::panic::catch_unwind(|| convert(content)) {
        Ok(Ok(document)) => Opened::Document(document),
        Ok(Err(error)) => Opened::Unreadable(format!("cannot be read as a document: {error:#}")),
        Err(_) => Opened::Unreadable("cannot be read as a document".into()),
    }
}

/// The image, made smaller if providers would refuse it as it is.
pub fn fitted_image(name: String, bytes: Bytes) -> Option<Image> {
    let reader = || {
        ImageReader::new(Cursor::new(&bytes))
            .with_guessed_format()
            .ok()
    };
    let (width, height) = reader()?.into_dimensions().ok()?;
    let mut side = width.max(height);
    if side <= IMAGE_PIXELS && bytes.len() <= IMAGE_BYTES {
        return Image::new(name, bytes);
    }
    let whole = reader()?.decode().ok()?;
    loop {
        side = (side * 3 / 4).min(IMAGE_PIXELS);
        let mut encoded = Cursor::new(Vec::new());
        let smaller = whole.thumbnail(side, side);
        smaller.write_to(&mut encoded, ImageFormat::Png).ok()?;
        if encoded.get_ref().len() <= IMAGE_BYTES {
            return Image::new(name, encoded.into_inner().into());
        }
    }
}
