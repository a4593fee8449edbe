//! What must hold for any bytes that reach one of our parsers. The test suite replays `kept/`
//! through these too.

use std::sync::LazyLock;

use evalctl_engine::harness::Catalog;
use evalctl_engine::score::reports::{self, ReportFormat};
use evalctl_gateway::model::meter::Meter;
use evalctl_gateway::model::{Prices, Wire};
use evalctl_record::transcript::Event;
use evalctl_sandbox::relay::frame::Frame;
use evalctl_sandbox::relay::message::{RelayReply, RelayRequest};
use evalctl_sandbox::relay::wire;
use evalctl_spec::{self as spec, Depth};

const WIRES: [Wire; 4] = [Wire::Anthropic, Wire::Responses, Wire::Chat, Wire::Gemini];

/// Whatever decodes is encoded to the same again.
pub fn relay_frames(mut input: &[u8]) {
    fn message<T: wire::Wire + PartialEq + std::fmt::Debug>(mut bytes: &[u8]) {
        if let Some(message) = T::take(&mut bytes) {
            assert_eq!(T::take(&mut &message.to_bytes()[..]), Some(message));
        }
    }
    while let Ok(Some((frame, size))) = Frame::decode(input) {
        let mut encoded = Vec::new();
        frame.encode(&mut encoded);
        assert_eq!(encoded, input[..size]);
        if let Frame::Open(_, payload) | Frame::Data(_, payload) = frame {
            message::<RelayRequest>(payload);
            message::<RelayReply>(payload);
        }
        input = &input[size..];
    }
}

/// A provider's stream reads alike however it is split, and any output of an agent makes a
/// transcript that can be stored.
pub fn event_streams(input: &[u8]) {
    static AGENTS: LazyLock<Catalog> = LazyLock::new(Catalog::builtin);
    for wire in WIRES {
        let read = |size: usize| {
            let mut meter = Meter::new(Some(wire), None);
            input.chunks(size).for_each(|chunk| meter.push(chunk));
            meter.finish();
            meter.reading().clone()
        };
        assert_eq!(read(1 + input.len() % 7), read(usize::MAX));
    }
    for event in AGENTS
        .agents()
        .flat_map(|agent| agent.transcript_of(input).unwrap())
    {
        serde_json::from_str::<Event>(&serde_json::to_string(&event).unwrap()).unwrap();
    }
}

/// No reply makes a cost that is negative or no number, which would lift a budget.
pub fn usage(input: &[u8]) {
    static PRICES: LazyLock<Prices> = LazyLock::new(Prices::builtin);
    for wire in WIRES {
        let mut meter = Meter::new(Some(wire), Some("application/json"));
        meter.push(input);
        meter.finish();
        let reading = meter.reading();
        let Some(tokens) = reading.tokens else {
            continue;
        };
        for usd in
            reading
                .usd
                .into_iter()
                .chain(PRICES.usd(reading.model.as_deref(), None, &tokens))
        {
            let usage = tokens.with_cost(Some(usd));
            assert!(
                (usage + usage)
                    .usd
                    .is_some_and(|usd| usd.is_finite() && usd >= 0.0),
                "{usage:?}"
            );
        }
    }
}

/// A report never holds more tests than it has room for, and coverage is a percentage.
pub fn test_reports(input: &[u8]) {
    for format in ReportFormat::ALL {
        assert!(
            reports::parse(format, input, "/workspace").map_or(0, |report| report.tests.len())
                <= input.len()
        );
    }
    assert!(
        reports::coverage_percent(input).is_none_or(|percent| (0.0..=100.0).contains(&percent))
    );
}

/// Bytes are an eval whose cases all have checks, or an error that can be shown. So too as a file
/// of cases.
pub fn eval_files(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let load = |bytes: &[u8], name: &str| match spec::parse_evals(
        bytes,
        name,
        folder.path(),
        Depth::Outline,
    ) {
        Ok(evals) => assert!(
            evals
                .iter()
                .flat_map(|eval| &eval.cases)
                .all(|case| case.checks().next().is_some())
        ),
        Err(error) => assert!(!error.to_string().is_empty()),
    };
    load(input, "a.eval.toml");
    load(input, "a.eval.yaml");
    for name in ["cases.csv", "cases.jsonl"] {
        std::fs::write(folder.path().join(name), input).unwrap();
        load(
            format!(
                "prompt = 'Do {{task}}'\ncases = '{name}'\nchecks = [{{ run = 'echo {{task}}' }}]"
            )
            .as_bytes(),
            "a.eval.toml",
        );
    }
}

/// Any text can be read as an agent's command, as a script, and as a check's command that takes a
/// case's value.
pub fn shell(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let ran = evalctl_engine::shell::CommandReader::default().read(&text);
    for spelling in ran.commands.iter().flatten() {
        assert!(spelling.carried_from <= spelling.text.len());
    }
    evalctl_engine::shell::strict_check(&text);
    let eval = serde_json::json!({ "cases": [{ "vars": { "a": "$(x) 'y'" } }], "checks": [{ "run": text }] });
    let folder = std::env::temp_dir();
    let _ = spec::parse_evals(
        eval.to_string().as_bytes(),
        "a.eval.yaml",
        &folder,
        Depth::Outline,
    );
}

/// Bytes in the place of any other file that a project holds give a result, or an error that can be
/// shown. The first byte chooses the file.
pub fn project_files(input: &[u8]) {
    const SOUND: [(&str, &str); 10] = [
        (
            "skill/SKILL.md",
            "---\nname: skill\ndescription: Use it.\n---\nText.",
        ),
        (
            "skill/evals/evals.json",
            r#"[{"prompt": "p", "assertions": ["a"]}]"#,
        ),
        (
            "skill/evals/one/case.yaml",
            "execution: {prompt: p}\ngraders: [{type: regex, pattern: a}]",
        ),
        ("task/task.toml", ""),
        ("task/instruction.md", "Do it."),
        ("task/tests/test.sh", "true"),
        ("task/environment/Dockerfile", "FROM a"),
        (
            "task/environment/docker-compose.yaml",
            "services: {main: {}}",
        ),
        ("skill/.mcp.json", "{}"),
        (".env", ""),
    ];
    let Some((choice, content)) = input.split_first() else {
        return;
    };
    let (name, _) = SOUND[usize::from(*choice) % SOUND.len()];
    let folder = tempfile::tempdir().unwrap();
    let top = name.split('/').next().unwrap();
    for (path, sound) in SOUND.iter().filter(|(path, _)| path.starts_with(top)) {
        let file = folder.path().join(path);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(
            file,
            if *path == name {
                content
            } else {
                sound.as_bytes()
            },
        )
        .unwrap();
    }
    let _ = evalctl_gateway::model::Keys::load(folder.path());
    let paths = [folder.path().join(top)];
    if let Err(error) = spec::load_to(
        Depth::Offline,
        &paths,
        None,
        &Default::default(),
        &Default::default(),
    ) {
        assert!(!error.to_string().is_empty());
    }
}
