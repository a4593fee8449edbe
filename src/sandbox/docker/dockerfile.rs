//! As much of a Dockerfile as evalctl needs to know: where its stages start, and from what.

use std::sync::LazyLock;

use regex::Regex;

/// Where a build finds the host's CAs, and a file that tells apt so.
pub const CA_FILE: &str = "/opt/evalctl/host-ca/bundle.crt";
pub const APT_FILE: &str = "/opt/evalctl/host-ca/apt.conf";
const CA_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
];

/// Each instruction with its continuation lines and here-documents, and the image if it starts a stage.
fn instructions(text: &str) -> Vec<(String, Option<String>)> {
    static HEREDOC: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\s\d*<<-?["']?([A-Za-z_]\w*)"#).expect("a valid pattern"));
    let backtick =
        text.lines().take_while(|line| line.starts_with('#')).any(|line| line.replace(' ', "") == "#escape=`");
    let escape = if backtick { '`' } else { '\\' };
    let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let (mut lines, mut found) = (text.lines(), Vec::new());
    while let Some(first) = lines.next() {
        let mut own = vec![first];
        let mut open = !is_blank(first) && first.trim_end().ends_with(escape);
        while open && let Some(line) = lines.next() {
            own.push(line);
            open = is_blank(line) || line.trim_end().ends_with(escape);
        }
        let code: String =
            own.iter().filter(|line| !is_blank(line)).map(|line| line.trim_end().trim_end_matches(escape)).collect();
        for heredoc in HEREDOC.captures_iter(&code) {
            let closes = |line: &str| line.trim() == &heredoc[1];
            let length = lines.clone().position(closes).map_or(0, |last| last + 1);
            own.extend(lines.by_ref().take(length));
        }
        let mut words = code.split_whitespace();
        let is_from = words.next().is_some_and(|word| word.eq_ignore_ascii_case("FROM"));
        found.push((own.join("\n"), words.find(|word| is_from && !word.starts_with("--")).map(str::to_owned)));
    }
    found
}

pub fn base_images(text: &str) -> Vec<String> {
    instructions(text).into_iter().filter_map(|(_, image)| image).collect()
}

/// Has every stage trust the CAs in `ca_image`. They are named by build arguments, which the built image does not keep.
pub fn trusting(text: &str, ca_image: &str) -> String {
    let arguments: String = CA_VARIABLES.iter().map(|name| format!("ARG {name}={CA_FILE}\n")).collect();
    let folder = crate::sandbox::names::parent(CA_FILE);
    let added = format!("COPY --from={ca_image} {folder} {folder}\n{arguments}ARG APT_CONFIG={APT_FILE}\n");
    let extend = |(lines, image): (String, Option<String>)| format!("{lines}\n{}", image.map_or("", |_| &added));
    instructions(text).into_iter().map(extend).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_stages_are_found() {
        let text = "ARG V=1\r\nfrom --platform=x \\\n# note\n  a:1 AS one\nRUN python3 <<'END'\nfrom os import path\nEND\n\
                    RUN echo $((1 <<B)) \\\n from b\n# FROM c\nFROM one";
        assert_eq!(base_images(text), ["a:1", "one"]);
        let trusting = trusting(text, "ca");
        assert!(
            trusting.contains("a:1 AS one\nCOPY --from=ca ") && trusting.contains("'END'\nfrom os import path\nEND\n")
        );
        assert_eq!(trusting.matches("COPY").count(), 2);
    }
}
