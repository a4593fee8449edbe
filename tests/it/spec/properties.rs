//! Seeded property tests of the parsers.

use evalctl_spec::Depth;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const SAMPLES: [(&str, &str); 2] = [
    ("a.eval.toml", include_str!("fixtures/median.toml")),
    ("a.eval.yaml", include_str!("fixtures/api.yaml")),
];

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_file_gives_evals_or_placed_problems(
        sample in 0..SAMPLES.len(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..12usize, "[\\[\\]{}:=,&*!#|>'\"\n\t é\u{2028}-]{0,3}"), 1..4),
    ) {
        let (name, text) = SAMPLES[sample];
        let mut bytes = text.as_bytes().to_vec();
        for (place, length, insert) in edits {
            let start = place.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), insert.bytes());
        }
        let dir = tempfile::tempdir().unwrap();
        if let Err(error) = spec::parse_evals(&bytes, name, dir.path(), Depth::Outline) {
            prop_assert!(error.to_string().contains(name), "{error}");
        }
    }

    #[test]
    fn any_prompt_arrives_as_written(prompt in "x[^\u{0}]{0,60}") {
        let dir = tempfile::tempdir().unwrap();
        let quoted = serde_json::to_string(&prompt).unwrap().chars().map(|c| match c {
            ' '..='~' => c.to_string(),
            _ => format!("\\U{:08x}", c as u32),
        }).collect::<String>();
        for (name, text) in [("a.eval.toml", format!("prompt = {quoted}{CHECK}")), ("a.eval.yaml", format!("prompt: {quoted}\nchecks: [{{run: x}}]"))] {
            let evals = spec::parse_evals(text.as_bytes(), name, dir.path(), Depth::Full).unwrap();
            prop_assert_eq!(&super::prompt(&evals[0].cases[0].turns[0]), &prompt);
        }
    }

    #[test]
    fn any_cell_survives_csv(cells in prop::collection::vec("[a-zé ,;\t|\"'\n{}]{0,12}", 1..6), delimiter in prop::sample::select(b",;\t".to_vec())) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["name", "word"]).unwrap();
        for (index, cell) in cells.iter().enumerate() {
            writer.write_record([&index.to_string(), cell]).unwrap();
        }
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("c.csv"), writer.into_inner().unwrap()).unwrap();
        let eval = spec::parse_eval(&format!("cases = \"c.csv\"\nprompt = \"<{{word}}>\"{CHECK}"), dir.path()).unwrap();
        let read: Vec<_> = eval.cases.iter().map(|case| super::prompt(&case.turns[0])).collect();
        prop_assert_eq!(read, cells.iter().map(|cell| format!("<{cell}>")).collect::<Vec<_>>());
    }
}
