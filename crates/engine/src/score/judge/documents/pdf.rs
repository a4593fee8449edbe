//! A PDF's text, page by page, with the values of its form and its photographs.

use anyhow::Result;
use evalctl_base::text::some_of;
use lopdf::{LoadOptions, decode_text_string};

use super::{Document, MOST_UNPACKED_BYTES};

const MOST_PAGES: usize = 300;

pub fn read(bytes: &[u8]) -> Result<Document> {
    let options = LoadOptions {
        max_decompressed_size: Some(MOST_UNPACKED_BYTES),
        ..LoadOptions::default()
    };
    let pdf = lopdf::Document::load_mem_with_options(bytes, options)?;
    let pages = pdf.get_pages();
    let mut document = Document::default();
    let mut unread = Vec::new();
    for (position, (number, page)) in pages.iter().enumerate() {
        if position == MOST_PAGES || document.text.len() > MOST_UNPACKED_BYTES {
            unread.push(format!("{number} to {}", pages.len()));
            break;
        }
        let text = pdf.extract_text_with_limit(&[*number], MOST_UNPACKED_BYTES);
        let text = text.unwrap_or_default();
        let mut is_whole = !text.trim().is_empty();
        document.text += &format!("## Page {number} of {}\n{}\n", pages.len(), text.trim());
        for image in pdf.get_page_images(*page).unwrap_or_default() {
            // Only a JPEG is stored as a file of its own.
            if image.filters.as_deref() == Some(&["DCTDecode".to_owned()]) {
                let name = format!("a picture on page {number}");
                document.images.push((name, image.content.to_vec().into()));
            } else {
                document.text += &format!(
                    "[a picture of {} by {} pixels]\n",
                    image.width, image.height
                );
                is_whole = false;
            }
        }
        if !is_whole {
            unread.push(number.to_string());
        }
    }
    for field in pdf.objects.values().filter_map(|it| it.as_dict().ok()) {
        if let (Ok(name), Ok(value)) = (
            field.get(b"T").and_then(decode_text_string),
            field.get(b"V"),
        ) {
            let value = decode_text_string(value).unwrap_or_else(|_| format!("{value:?}"));
            document.text += &format!("form field {name}: {value}\n");
        }
    }
    if !unread.is_empty() {
        document.gap = Some(format!("what is drawn on page {}", some_of(&unread, 8)));
    }
    Ok(document)
}
