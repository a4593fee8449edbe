//! Cases, in place and from data files.

use evalctl_spec::CheckKind;

use super::*;

fn with_cases(name: &str, content: impl AsRef<[u8]>) -> Project {
    let project = project();
    project.write(name, content);
    project.write(
        "a.eval.yaml",
        format!("cases: {name}\nprompt: 'Say {{word}} in {{ braces }}'\nchecks: [{{reply: '{{{{word}}}}'}}]"),
    );
    project
}

fn prompts(project: &Project) -> Vec<(String, String)> {
    only_eval(project)
        .cases
        .into_iter()
        .map(|case| (case.name, prompt(&case.turns[0])))
        .collect()
}

#[test]
fn data_files_read_alike_as_spreadsheets_and_scripts_save_them() {
    let expected = [
        ("a", "Say café, \"x\" in { braces }"),
        ("b", "Say 007 in { braces }"),
    ]
    .map(|(a, b)| (a.to_owned(), b.to_owned()));
    let saved: [(&str, &[u8]); 11] = [
        ("c.csv", "name, word\na, \"café, \"\"x\"\"\"\nb, 007".as_bytes()),
        ("c.csv", "```csv\nname,word\na,\"café, \"\"x\"\"\"\nb,007\n```\n".as_bytes()),
        ("c.csv", "name,word\na,\"café, \"\"x\"\"\"\nb,007".as_bytes()),
        ("c.csv", "\u{feff} Name ;Word;;\r\na;\"café, \"\"x\"\"\";;\r\n;;;\r\nb;007;;\r\n\r\n".as_bytes()),
        ("c.csv", "sep=;\nid;word\na;\"café, \"\"x\"\"\"\nb;007\n".as_bytes()),
        ("c.csv", "Our cases,,\n\n,name,word\n0,a,\"café, \"\"x\"\"\"\n1,b,007\n".as_bytes()),
        ("c.tsv", "name\tword\na\tcafé, \"x\"\nb\t007\n".as_bytes()),
        (
            "c.jsonl",
            br#"{"id": "a", "word": "caf\u00e9, \"x\""}  {"name": "b", "vars": {"word": "007"}, "solution": null}"#,
        ),
        (
            "c.jsonl",
            "\u{feff}{\"id\":\"a\",\"word\":\"café, \\\"x\\\"\"}\r\n\r\n{\n\"id\":\"b\",\"word\":\"007\"\n}\r\n"
                .as_bytes(),
        ),
        ("c.json", r#"[{"id": "a", "word": "café, \"x\""}, {"id": "b", "word": "007"}]"#.as_bytes()),
        ("c.yaml", "- {name: a, word: 'café, \"x\"'}\n- {name: b, word: 007}".as_bytes()),
    ];
    for (name, content) in saved {
        assert_eq!(
            prompts(&with_cases(name, content)),
            expected,
            "{}",
            String::from_utf8_lossy(content)
        );
    }
}

#[test]
fn a_broken_row_is_named_by_its_line() {
    let broken = [
        (
            "c.csv",
            "name,word\na,x\nb,one,two\n",
            "c.csv:3: cell 3 of this row has no column name",
        ),
        (
            "c.csv",
            "name,word\na,\"x\nb,y\n",
            "c.csv:2: a quote in this row is never closed",
        ),
        (
            "c.csv",
            "name,word\na,x\na,y\n",
            "c.csv:3: another case is named `a`",
        ),
        (
            "c.csv",
            "word\n\"open\nmiddle\nsay \"last\"\n",
            "c.csv:2: this quote is closed in the middle of a cell, on line 4",
        ),
        (
            "c.tsv",
            "name\tword\na\t\"Hi\" she said\n",
            "c.tsv:2: this quote is closed in the middle",
        ),
        (
            "c.csv",
            "name,word\na,#REF!\n",
            "c.csv:2: `word` holds the spreadsheet error",
        ),
        (
            "c.csv",
            "name,word\na,1\nb,2\nTotal,3\n",
            "c.csv:4: this row sums the others",
        ),
        ("c.csv", "name,word\n", "there are no cases"),
        (
            "c.csv",
            "name,word,solutoin\na,x,y\n",
            "did you mean `solution`?",
        ),
        (
            "c.csv",
            "name,word\na,x\nb,\n",
            "anything would pass, for the case `b` at c.csv:3",
        ),
        (
            "c.jsonl",
            "{\"word\": \"x\"}\n{\"word\": 'y'}\n",
            "c.jsonl:2: not valid JSON",
        ),
        (
            "c.jsonl",
            "{\"word\": \"x\"}\n{\"id\": 7}\n",
            "the case `7` has no value for `word`",
        ),
    ];
    for (name, content, expected) in broken {
        assert_lines(&errors(&with_cases(name, content), &[]), &[expected]);
    }
}

#[test]
fn each_case_has_its_own_files_solution_and_checks() {
    let project = project();
    project.write("data/in.txt", "from disk").write(
        "a.eval.yaml",
        r#"
prompt: Fix {bug}
solution: echo {bug} "${bug}"
checks: [{ run: "grep {bug} log", matches: "^{bug}$" }]
cases:
  - { vars: { bug: a (b) }, files: { in.txt: { from: data/in.txt } } }
  - { name: own, prompt: Other, vars: { bug: c }, solution: fix, checks: [{ file: "{bug}.txt" }] }
"#,
    );
    let cases = only_eval(&project).cases;
    let first = &cases[0].turns[0];
    let second = &cases[1].turns[0];
    assert_eq!(
        (cases[0].name.as_str(), paths(&cases[0].files)),
        ("case-1", vec!["in.txt"])
    );
    assert!(
        first
            .solution
            .as_ref()
            .unwrap()
            .run
            .as_ref()
            .unwrap()
            .ends_with(r#" "${bug}""#)
    );
    let CheckKind::Run(run) = &first.checks[0].kind else {
        panic!()
    };
    assert!(run.command.starts_with("grep ") && run.matcher.matches[0].is_match("a (b)").unwrap());
    assert_eq!(run.exec.env.values().collect::<Vec<_>>(), ["a (b)"]);
    assert_eq!(prompt(second), "Other");
    assert!(matches!(&second.checks[0].kind, CheckKind::File(file) if file.path == "c.txt"));
    assert_eq!(first.checks[0].name, second.checks[1].name);
}

#[test]
fn a_row_of_units_is_no_case() {
    for units in [",kg", "-,(furlongs)", "unit,km/h"] {
        let project = with_cases("c.csv", format!("name,word\n{units}\na,1.5\nb,2\n"));
        assert_eq!(prompts(&project).len(), 2, "{units}");
        assert_lines(
            &warnings(&project, &[]),
            &["c.csv:2: this is taken for a row of units"],
        );
    }
    let project = with_cases("c.csv", "name,word\nnot-a-number,abc\na,1.5\nb,2\n");
    assert_eq!(prompts(&project).len(), 3);
    assert_lines(&warnings(&project, &[]), &["is read as a case"]);
}

#[test]
fn rows_between_two_stray_quotes_are_named() {
    let project = with_cases("c.csv", "name,word\na,\"open\nb,x\nc,5\"\nd,y\n");
    assert_lines(
        &warnings(&project, &[]),
        &["c.csv:2: a quoted cell here holds what look like 3 rows"],
    );
}
