//! What a build needs of a Dockerfile: the images that it starts from, and stages that trust the
//! host's CAs.

use evalctl_spec::Instruction;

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

pub fn base_images(text: &str) -> Vec<String> {
    Instruction::all_in(text)
        .iter()
        .filter_map(Instruction::base_image)
        .map(str::to_owned)
        .collect()
}

/// Has every stage trust the CAs in `ca_image`. They are named by build arguments, which the built
/// image does not keep.
pub fn trusting(text: &str, ca_image: &str) -> String {
    let arguments: String = CA_VARIABLES
        .iter()
        .map(|name| format!("ARG {name}={CA_FILE}\n"))
        .collect();
    let folder = crate::names::parent(CA_FILE);
    let added =
        format!("COPY --from={ca_image} {folder} {folder}\n{arguments}ARG APT_CONFIG={APT_FILE}\n");
    let mut trusting = String::new();
    for instruction in Instruction::all_in(text) {
        trusting += &instruction.text;
        trusting.push('\n');
        if instruction.base_image().is_some() {
            trusting += &added;
        }
    }
    trusting
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_stages_are_found() {
        let text = "ARG V=1\r\nfrom --platform=x \\\n# note\n  a:1 AS one\n\
                    RUN python3 <<'END'\nfrom os import path\nEND\n\
                    RUN echo $((1 <<B)) \\\n from b\n# FROM c\nFROM one";
        assert_eq!(base_images(text), ["a:1", "one"]);
        let trusting = trusting(text, "ca");
        assert!(
            trusting.contains("a:1 AS one\nCOPY --from=ca ")
                && trusting.contains("'END'\nfrom os import path\nEND\n")
        );
        assert_eq!(trusting.matches("COPY").count(), 2);
    }
}
