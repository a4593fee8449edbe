//! Every file that a user writes is read as Unicode, or refused with its line.

use super::*;

/// A project with one of each kind of file. Each has `WORD` on its second line.
const FILES: [(&str, &str); 18] = [
    ("evalctl.toml", "jobs = 1\n# WORD\n"),
    (
        "a.eval.toml",
        "cases = 'a.csv'\nprompt = 'WORD {word}'\nchecks = [{ run = 'true' }]\n",
    ),
    ("a.csv", "name,word\none,WORD\n"),
    (
        "b.eval.yaml",
        "cases: b.jsonl\nname: b WORD\nprompt: { from: prompt.md }\nchecks: [{ run: 'true' }]\nenvironment:\n  \
         rules: [{ from: rule.md }]\n  skills: [tidy]\n  mcp: { from: mcp.json }\n  compose: compose.yml\n",
    ),
    ("b.jsonl", "{\"word\": \"a\"}\n{\"word\": \"WORD\"}\n"),
    ("prompt.md", "Say {word}\nand WORD\n"),
    ("rule.md", "Always\nWORD\n"),
    (
        "tidy/SKILL.md",
        "---\ndescription: Use it for WORD.\nname: tidy\n---\nTidy up.\n",
    ),
    (
        "mcp.json",
        "{\"mcpServers\":\n{\"notes\": {\"command\": \"notes\", \"args\": [\"WORD\"]}}}\n",
    ),
    ("compose.yml", "services: {}\n# WORD\n"),
    (
        "c.eval.yaml",
        "cases: c.json\nprompt: WORD {word}\nchecks: [{ run: 'true' }]\n",
    ),
    ("c.json", "[\n{\"word\": \"WORD\"}]\n"),
    ("task/task.toml", "version = '1.0'\n# WORD\n"),
    ("task/instruction.md", "Say\nWORD\n"),
    ("task/environment/Dockerfile", "FROM scratch\n# WORD\n"),
    ("task/environment/.dockerignore", "*.log\nWORD\n"),
    (
        "greet/SKILL.md",
        "---\ndescription: Use it to say WORD.\nname: greet\n---\nGreet.\n",
    ),
    (
        "greet/evals/triggers.json",
        "[\n{\"query\": \"WORD\", \"should_trigger\": true}]\n",
    ),
];

/// A search for evalctl's own evals passes over other tools' formats, so those are named.
const PATHS: [&str; 3] = [".", "task", "greet"];

fn project_saved_with(save: impl Fn(&str) -> Vec<u8>) -> Project {
    let project = project();
    project.write("task/tests/test.sh", "true\n");
    for (name, text) in FILES {
        project.write(name, save(&text.replace("WORD", "café 日本")));
    }
    project
}

fn utf8(text: &str) -> Vec<u8> {
    text.as_bytes().to_vec()
}

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}

#[test]
fn files_with_a_byte_order_mark_read_like_clean_ones() {
    let read = |project: Project| {
        let describe = |eval: &Eval| {
            let cases: Vec<_> = eval.cases.iter().map(|case| case.hash()).collect();
            // A build context is copied as bytes, so its hash follows how its files are saved.
            let environments = eval
                .environments()
                .filter(|environment| matches!(environment.image, spec::ImageSource::Stock));
            (
                eval.name.clone(),
                cases,
                environments
                    .map(|environment| environment.hash())
                    .collect::<Vec<_>>(),
            )
        };
        PATHS
            .iter()
            .flat_map(|path| load(&project, path).evals)
            .map(|eval| describe(&eval))
            .collect::<Vec<_>>()
    };
    let clean = read(project_saved_with(utf8));
    assert_eq!(clean.len(), 5);
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(read(project_saved_with(|text| utf8(&windows(text)))), clean);
    assert_eq!(
        read(project_saved_with(|text| utf16(
            &windows(text),
            u16::to_le_bytes
        ))),
        clean
    );
    assert_eq!(
        read(project_saved_with(|text| utf16(
            &windows(text),
            u16::to_be_bytes
        ))),
        clean
    );
}

#[test]
fn a_file_in_any_other_encoding_is_refused_with_its_line() {
    let project = project_saved_with(utf8);
    for (name, text) in FILES {
        let clean = project.read(name);
        let text = text.replace('\n', "\r\n");
        let (before, after) = text.split_once("WORD").unwrap();
        let with_word = |word: &[u8]| [before.as_bytes(), word, after.as_bytes()].concat();
        let windows_1252 = with_word(b"caf\xe9");
        let shift_jis = with_word(b"\x93\xfa\x96\x7b");
        for (bytes, line) in [
            (windows_1252, 2),
            (shift_jis, 2),
            (utf16(&text, u16::to_le_bytes), 1),
        ] {
            project.write(name, bytes);
            let expected =
                format!("{name}:{line}: this line is not UTF-8 text | save the file as UTF-8");
            assert_lines(&errors(&project, &PATHS), &[&expected]);
        }
        project.write(name, clean);
    }
}

#[test]
fn files_that_are_only_copied_keep_their_bytes() {
    let bytes = b"caf\xe9\r\n\0";
    let project = project();
    project
        .write("work/notes.txt", bytes)
        .write("tidy/notes.md", bytes)
        .write("tidy/SKILL.md", skill("tidy"));
    project.write(
        "a.eval.toml",
        format!("prompt = 'p'\nenvironment = {{ workspace = 'work', skills = ['tidy'] }}{CHECK}"),
    );
    let control = only_eval(&project).control;
    assert_eq!(control.workspace.file("notes.txt").unwrap()[..], bytes[..]);
    assert_eq!(
        control.skills[0].files.file("notes.md").unwrap()[..],
        bytes[..]
    );
}
