//! Word, PowerPoint and Excel files, which are archives of XML.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use anyhow::{Result, bail, ensure};
use evalctl_base::text::decode;
use indexmap::IndexSet;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::{Document, MOST_UNPACKED_BYTES, sheet};

/// An archive's files, by their paths.
type Parts = BTreeMap<String, Vec<u8>>;

/// The parts beside a Word file's body that hold text, by the start of their paths.
const WORD_PARTS: [&str; 5] = [
    "word/header",
    "word/footer",
    "word/footnotes",
    "word/endnotes",
    "word/comments.",
];

pub fn read(bytes: &[u8]) -> Result<Document> {
    let parts = unpack(bytes)?;
    let mut document = Document::default();
    if let Some(body) = parts.get("word/document.xml") {
        document.text = text_of(body)?;
    } else if parts.contains_key("ppt/presentation.xml") {
        document.text = slides(&parts)?;
    } else if parts.contains_key("xl/workbook.xml") {
        document.text = sheet::read(bytes)?;
    } else {
        let names = Vec::from_iter(parts.keys());
        bail!(
            "it is an archive of {}",
            evalctl_base::text::some_of(&names, 12)
        );
    }
    for (path, content) in parts {
        let is_text = WORD_PARTS.iter().any(|start| path.starts_with(start))
            || path.contains("/charts/chart");
        if is_text && path.ends_with(".xml") {
            let text = text_of(&content)?;
            if !text.trim().is_empty() {
                document.text += &format!("\n## {path}\n{text}");
            }
        } else if path.contains("media/") {
            document.images.push((path, content.into()));
        }
    }
    Ok(document)
}

/// An archive may lie about its sizes, so they are found by unpacking it.
fn unpack(bytes: &[u8]) -> Result<Parts> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
    let mut parts = Parts::new();
    let mut room = MOST_UNPACKED_BYTES;
    for index in 0..archive.len() {
        let mut file = archive.by_index(index)?;
        let name = decode(file.name_raw()).into_owned();
        let mut content = Vec::new();
        room -= file.by_ref().take(room as u64).read_to_end(&mut content)?;
        ensure!(
            room > 0,
            "it unpacks to more than {} MiB",
            MOST_UNPACKED_BYTES >> 20
        );
        if !name.ends_with('/') {
            parts.insert(name, content);
        }
    }
    Ok(parts)
}

/// The slides in the order in which they are shown, which their files' names do not give.
fn slides(parts: &Parts) -> Result<String> {
    let targets = links_of(parts, "ppt/presentation.xml")?;
    let listed = elements(&parts["ppt/presentation.xml"], "sldId")?;
    let mut text = String::new();
    for (slide, number) in listed.iter().zip(1..) {
        let id = slide.iter().find(|(name, _)| name.ends_with(":id"));
        let Some(path) = id.and_then(|(_, id)| targets.get(id)) else {
            continue;
        };
        let content = |path: &String| text_of(parts.get(path).map_or(&[][..], Vec::as_slice));
        text += &format!("## Slide {number} of {}\n{}", listed.len(), content(path)?);
        for linked in links_of(parts, path)?.values() {
            if linked.contains("notesSlide") {
                text += &format!("Speaker's notes:\n{}", content(linked)?);
            } else if linked.contains("media/") || linked.contains("charts/") {
                text += &format!("[it shows {linked}]\n");
            }
        }
    }
    Ok(text)
}

/// The paths that a part of a presentation links to, by their ids.
fn links_of(parts: &Parts, path: &str) -> Result<BTreeMap<String, String>> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let Some(list) = parts.get(&format!("{folder}/_rels/{name}.rels")) else {
        return Ok(BTreeMap::new());
    };
    let base = url::Url::parse(&format!("file:///{path}"))?;
    let link = |mut link: BTreeMap<String, String>| {
        let target = base.join(link.get("Target")?).ok()?;
        Some((
            link.remove("Id")?,
            target.path().trim_start_matches('/').to_owned(),
        ))
    };
    Ok(elements(list, "Relationship")?
        .into_iter()
        .filter_map(link)
        .collect())
}

/// The attributes of each element of this name.
fn elements(xml: &[u8], name: &str) -> Result<Vec<BTreeMap<String, String>>> {
    let mut reader = Reader::from_reader(xml);
    let mut found = Vec::new();
    loop {
        match reader.read_event()? {
            Event::Start(it) | Event::Empty(it) if it.local_name().as_ref() == name.as_bytes() => {
                found.push(attributes(&it));
            }
            Event::Eof => return Ok(found),
            _ => {}
        }
    }
}

fn attributes(element: &BytesStart) -> BTreeMap<String, String> {
    let text = |bytes: &[u8]| decode(bytes).into_owned();
    let pairs = element.attributes().map_while(Result::ok);
    pairs
        .map(|pair| (text(pair.key.as_ref()), text(&pair.value)))
        .collect()
}

/// A line for each paragraph or row of a table, with its formatting in braces.
fn text_of(xml: &[u8]) -> Result<String> {
    let mut reader = Reader::from_reader(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut writer = TextWriter::default();
    loop {
        match reader.read_event()? {
            Event::Start(element) => writer.start(&element),
            Event::End(element) => writer.end(&decode(element.local_name().as_ref())),
            Event::Text(text) if writer.is_in_text => writer.text += &decode(&text),
            Event::GeneralRef(name) if writer.is_in_text => {
                writer.text += &quick_xml::escape::unescape(&format!("&{};", decode(&name)))?;
            }
            Event::Eof => return Ok(writer.text),
            _ => {}
        }
    }
}

#[derive(Default)]
struct TextWriter {
    text: String,
    is_in_text: bool,
    /// How many cells of tables are open.
    cells: usize,
    /// That of the paragraph so far.
    formatting: IndexSet<String>,
}

impl TextWriter {
    fn start(&mut self, element: &BytesStart) {
        let name = decode(element.local_name().as_ref()).into_owned();
        let attributes = attributes(element);
        let get = |key: &str| {
            let found = attributes.get(key).or(attributes.get(&format!("w:{key}")));
            found.map_or("", String::as_str)
        };
        let is_on = !matches!(get("val"), "0" | "false" | "none");
        let mut note = |words: String| self.formatting.extend([words]);
        match name.as_str() {
            "t" | "delText" | "v" => self.is_in_text = true,
            "br" if get("type") == "page" => self.text += "[page break]",
            "br" | "tab" if get("pos").is_empty() => self.text += " ",
            "ins" => self.text += "[inserted: ",
            "del" => self.text += "[deleted: ",
            "blip" => self.text += "[a picture]",
            "instrText" | "fldSimple" => note("has a field".into()),
            "pStyle" => note(get("val").to_owned()),
            "ph" if !get("type").is_empty() => note(get("type").to_owned()),
            "numPr" | "buChar" | "buAutoNum" => note("list item".into()),
            "b" if is_on => note("bold".into()),
            "i" if is_on => note("italic".into()),
            "u" if is_on => note("underlined".into()),
            "jc" => note(format!("aligned {}", get("val"))),
            "color" | "srgbClr" => note(format!("color {}", get("val"))),
            "shd" => note(format!("fill {}", get("fill"))),
            "rFonts" if !get("ascii").is_empty() => note(format!("font {}", get("ascii"))),
            "latin" => note(format!("font {}", get("typeface"))),
            // Word counts in half points, and PowerPoint in hundredths.
            "sz" => get("val")
                .parse()
                .into_iter()
                .for_each(|it: f64| note(format!("{} pt", it / 2.0))),
            "rPr" | "defRPr" => {
                get("sz")
                    .parse()
                    .into_iter()
                    .for_each(|it: f64| note(format!("{} pt", it / 100.0)));
                if get("b") == "1" {
                    note("bold".into());
                }
            }
            chart if chart.ends_with("Chart") => self.text += &format!("[{chart}]\n"),
            _ => self.cells += usize::from(name == "tc"),
        }
    }

    fn end(&mut self, name: &str) {
        self.is_in_text = false;
        match name {
            "v" => self.text += "; ",
            "ins" | "del" => self.text += "]",
            "tc" => {
                self.cells = self.cells.saturating_sub(1);
                self.text += "| ";
            }
            "tr" | "ser" => self.text += "\n",
            "p" => {
                let formatting = Vec::from_iter(self.formatting.drain(..));
                if !formatting.is_empty() && !self.text.is_empty() && !self.text.ends_with('\n') {
                    self.text += &format!(" {{{}}}", formatting.join(", "));
                }
                self.text += if self.cells > 0 { " " } else { "\n" };
            }
            _ => {}
        }
    }
}
