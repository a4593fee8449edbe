//! Replays the fuzzers' seeds, and the inputs that once broke a parser.

#[path = "../../../fuzz/src/lib.rs"]
mod targets;

fn replay(name: &str, target: fn(&[u8])) {
    let kept: Vec<_> = std::fs::read_dir(crate::support::repo_path("fuzz/kept").join(name))
        .unwrap()
        .collect();
    assert!(!kept.is_empty());
    for path in kept.into_iter().map(|entry| entry.unwrap().path()) {
        println!("{}", path.display());
        target(&std::fs::read(path).unwrap());
    }
}

#[test]
fn every_kept_input_is_handled() {
    replay("relay_frames", targets::relay_frames);
    replay("event_streams", targets::event_streams);
    replay("usage", targets::usage);
    replay("test_reports", targets::test_reports);
    replay("eval_files", targets::eval_files);
    replay("project_files", targets::project_files);
    replay("shell", targets::shell);
}
